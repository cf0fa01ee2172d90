\set id random(1, :issues)
SELECT title, status FROM issues WHERE id = :id;
