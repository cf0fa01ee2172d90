-- An order, by one call. The choices are those of ../new-order.sql.
\set w :client_id % :warehouses + 1
\set d random(1, 10)
\set c (random(0, 127) | random(1, :customers)) % :customers + 1
\set lines random(5, 15)
\set is_mistyped random(1, 100) = 1
\set remote_lines 0
\set line 0
-- repeat 15
\set line :line + 1
\set remote_lines :remote_lines | CASE WHEN :line <= :lines AND random(1, 100) = 1 THEN 1 << :line ELSE 0 END
-- end
SELECT new_order(:w, :d, :c, :lines, :remote_lines, :is_mistyped, :warehouses, :items);
