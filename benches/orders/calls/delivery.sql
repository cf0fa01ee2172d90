-- A delivery, by one call.
\set w :client_id % :warehouses + 1
\set carrier random(1, 10)
SELECT delivery(:w, :carrier);
