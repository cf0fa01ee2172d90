//! The durable engine against damage to its directory.

use super::{ROOT, SHARD, open, write};
use crate::versions::Scanner;
use crate::{Bounds, GroupKey, Span, StorageEngine};
use henge_base::{SqlState, Timestamp};
use std::fs;
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

/// A directory with 200 synced rows, which are in its write-ahead log or else in a table file.
async fn written_directory(flushed: bool) -> (tempfile::TempDir, PathBuf) {
    let directory = tempfile::tempdir().unwrap();
    let engine = open(directory.path()).unwrap();
    for byte in 0..200 {
        write(&engine, &GroupKey::in_shard(SHARD, ROOT, &[byte]).key(ROOT, &[]), 1, Some(vec![byte; 50].into()));
    }
    engine.sync().await.unwrap();
    if flushed {
        engine.compact();
    }
    drop(engine);
    let (folder, extension) = if flushed { ("store", "sst") } else { ("redo", "log") };
    let files = fs::read_dir(directory.path().join(folder)).unwrap().map(|entry| entry.unwrap().path());
    let files = files.filter(|path| path.extension() == Some(extension.as_ref()));
    let file = files.max_by_key(|path| path.metadata().unwrap().len()).unwrap();
    (directory, file)
}

fn count_rows(directory: &Path) -> henge_base::Result<usize> {
    let (engine, mut rows) = (open(directory)?, 0);
    let range = Span::Table { root: ROOT, table: ROOT, groups: Bounds::default() }.range_in(SHARD);
    Scanner::new(&engine, Timestamp::MAX).scan(&range, false, |_, _, _| {
        rows += 1;
        ControlFlow::Continue(())
    })?;
    Ok(rows)
}

#[tokio::test]
async fn a_log_or_table_file_that_is_shortened_damaged_or_gone_is_detected() {
    let damages: [fn(&Path, Vec<u8>); 3] = [
        |file, bytes| fs::write(file, &bytes[..bytes.len() / 2]).unwrap(),
        |file, bytes| fs::write(file, [&bytes[..500], &[!bytes[500]], &bytes[501..]].concat()).unwrap(),
        |file, _| fs::remove_file(file).unwrap(),
    ];
    for flushed in [false, true] {
        let (directory, _) = written_directory(flushed).await;
        // Twice, since recovery must be repeatable.
        assert_eq!([count_rows(directory.path()), count_rows(directory.path())], [Ok(200), Ok(200)]);
        for damage in damages {
            let (directory, file) = written_directory(flushed).await;
            damage(&file, fs::read(&file).unwrap());
            for _ in 0..2 {
                assert_eq!(count_rows(directory.path()).unwrap_err().code, SqlState::DATA_CORRUPTED, "{file:?}");
            }
        }
    }
}

#[test]
fn a_locked_foreign_older_or_newer_directory_is_refused() {
    let refusal = |directory: &Path| open(directory).err().unwrap().message.clone();
    let directory = tempfile::tempdir().unwrap();
    let engine = open(directory.path()).unwrap();
    assert!(refusal(directory.path()).contains("locked"));
    drop(engine);
    fs::write(directory.path().join("HENGE"), "henge format 1\n0\n").unwrap();
    assert!(refusal(directory.path()).contains("format 1, which no release"));
    fs::write(directory.path().join("HENGE"), "henge format 4\n").unwrap();
    assert!(refusal(directory.path()).contains("newer release"));
    fs::write(directory.path().join("HENGE"), "").unwrap();
    assert!(refusal(directory.path()).contains("is damaged"));
    fs::remove_file(directory.path().join("HENGE")).unwrap();
    assert!(refusal(directory.path()).contains("not a Henge node's"));
}

#[tokio::test]
async fn a_torn_last_write_that_was_never_answered_for_is_not_damage() {
    let (directory, file) = written_directory(false).await;
    let watermark = fs::read(directory.path().join("HENGE")).unwrap();
    let mut bytes = fs::read(&file).unwrap();
    let last_row = bytes.windows(50).rposition(|window| window == [199; 50]).unwrap();
    bytes[last_row + 10..].fill(0);
    fs::write(&file, bytes).unwrap();
    assert_eq!(count_rows(directory.path()).unwrap_err().code, SqlState::DATA_CORRUPTED);
    assert_eq!(watermark, format!("henge format 3\n{:020}\n", 200).as_bytes());
    fs::write(directory.path().join("HENGE"), "henge format 3\n199\n").unwrap();
    assert_eq!(count_rows(directory.path()), Ok(199));
}

#[tokio::test]
async fn a_directory_in_format_2_is_marked_as_format_3_only_once_it_has_opened_whole() {
    let (directory, log) = written_directory(false).await;
    let (path, intact) = (directory.path().join("HENGE"), fs::read(&log).unwrap());
    let marked = |format: u32| format!("henge format {format}\n{:020}\n", 200);
    fs::write(&path, marked(2)).unwrap();

    fs::write(&log, &intact[..100]).unwrap();
    assert_eq!(count_rows(directory.path()).unwrap_err().code, SqlState::DATA_CORRUPTED);
    assert_eq!(fs::read_to_string(&path).unwrap(), marked(2));

    fs::write(&log, intact).unwrap();
    assert_eq!(count_rows(directory.path()), Ok(200));
    assert_eq!(fs::read_to_string(&path).unwrap(), marked(3));
}
