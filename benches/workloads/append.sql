\set u random(1, :users)
\set e random(1000, 1000000000000000)
INSERT INTO events SELECT :u, :e::bigint + n, repeat('x', 84) FROM generate_series(1, 100) AS n;
