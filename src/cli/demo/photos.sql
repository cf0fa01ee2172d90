-- A photo-sharing application. Each member, with their albums and photos, is one entity group.
BEGIN;

CREATE TABLE member (
  member_id bigint PRIMARY KEY,
  handle    text   NOT NULL UNIQUE,
  credits   bigint NOT NULL DEFAULT 100 CHECK (credits >= 0)
) ENTITY GROUP ROOT;

CREATE TABLE album (
  member_id bigint,
  album_id  int,
  title     text NOT NULL,
  PRIMARY KEY (member_id, album_id)
) IN TABLE member, ENTITY GROUP KEY (member_id) REFERENCES member;

CREATE TABLE photo (
  member_id bigint,
  photo_id  int,
  album_id  int,
  taken     timestamp NOT NULL,
  caption   text      NOT NULL,
  tags      text[]    NOT NULL DEFAULT '{}',
  PRIMARY KEY (member_id, photo_id)
) IN TABLE member, ENTITY GROUP KEY (member_id) REFERENCES member;

CREATE LOCAL INDEX photo_by_time ON photo (member_id, taken DESC) STORING (caption);
CREATE GLOBAL INDEX photo_by_tag ON photo (tags) STORING (caption);

INSERT INTO member (member_id, handle) VALUES
  (1, 'heron'), (2, 'lapwing'), (3, 'curlew'), (4, 'skylark'), (5, 'wren'), (6, 'kestrel');

INSERT INTO album VALUES
  (1, 1, 'Standing stones'), (1, 2, 'The coast path'), (2, 1, 'Allotment'),
  (3, 1, 'Night trains'), (4, 1, 'Chalk hills'), (5, 1, 'Small things');

INSERT INTO photo VALUES
  (1, 1, 1,    '2024-06-21 04:52', 'First light through the circle', '{stones,dawn}'),
  (1, 2, 1,    '2024-06-21 05:30', 'Long shadows',                   '{stones}'),
  (1, 3, 2,    '2024-08-03 19:45', 'Low tide',                       '{sea,dusk}'),
  (1, 4, 2,    '2024-08-04 11:10', 'The last stile',                 '{sea,walk}'),
  (2, 1, 1,    '2024-04-13 09:00', 'Beans, week one',                '{garden}'),
  (2, 2, 1,    '2024-07-20 18:20', 'Beans, week fifteen',            '{garden,dusk}'),
  (3, 1, 1,    '2024-02-09 23:41', 'Platform four',                  '{rail,night}'),
  (3, 2, 1,    '2024-02-10 06:58', 'Waking up in the mountains',     '{rail,dawn}'),
  (4, 1, 1,    '2024-05-18 14:05', 'The white horse',                '{walk}'),
  (4, 2, 1,    '2024-05-18 16:30', 'A barrow in the barley',         '{walk,stones}'),
  (5, 1, 1,    '2024-10-02 08:15', 'Dew on a web',                   '{garden,dawn}'),
  (6, 1, NULL, '2024-11-23 15:55', 'Hovering',                       '{}');

COMMIT;
