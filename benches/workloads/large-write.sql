\set id random(1, 1000000000000000)
INSERT INTO files VALUES (:id, repeat('x', 1000000));
