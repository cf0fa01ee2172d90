-- A payment, by one call. The choices are those of ../payment.sql.
\set w :client_id % :warehouses + 1
\set d random(1, 10)
\set is_remote random(1, 100) <= 15
\set c_w CASE WHEN :is_remote THEN (:w - 1 + random(1, greatest(:warehouses - 1, 1))) % :warehouses + 1 ELSE :w END
\set c_d CASE WHEN :is_remote THEN random(1, 10) ELSE :d END
\set cents random(100, 500000)
\set by_name random(1, 100) <= 60
\set key CASE WHEN :by_name THEN (random(0, 31) | random(0, 99)) % 100 ELSE (random(0, 127) | random(1, :customers)) % :customers + 1 END
SELECT payment(:w, :d, :c_w, :c_d, :by_name, :key, :cents);
