-- A customer's last order, by one call.
\set w :client_id % :warehouses + 1
\set d random(1, 10)
\set by_name random(1, 100) <= 60
\set key CASE WHEN :by_name THEN (random(0, 31) | random(0, 99)) % 100 ELSE (random(0, 127) | random(1, :customers)) % :customers + 1 END
SELECT * FROM order_status(:w, :d, :by_name, :key);
