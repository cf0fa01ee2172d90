\set id random(1, :issues)
INSERT INTO comments (tenant_id, issue_id, author_id, body, created_at)
SELECT tenant_id, id, reporter_id, 'A benchmark was here.', '2020-01-01' FROM issues WHERE id = :id;
