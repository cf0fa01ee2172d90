-- The count of items that are running low, by one call.
\set w :client_id % :warehouses + 1
\set d :client_id / :warehouses % 10 + 1
\set threshold random(10, 20)
SELECT stock_level(:w, :d, :threshold);
