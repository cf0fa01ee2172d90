SELECT count(md5(n::text)) FROM generate_series(1, 30000) AS n;
