\set u random(1, :users)
\set p random(1000, 1000000000000000)
INSERT INTO photos SELECT :u, :p::bigint + n, n, repeat('x', 76) FROM generate_series(1, 100) AS n;
