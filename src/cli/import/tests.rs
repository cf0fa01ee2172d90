use super::Column;
use super::rows::{FileFlags, Rows};
use clap::Parser;
use henge_client::Result;
use henge_value::DataType;
use rand::prelude::*;

#[derive(Parser)]
struct Command {
    #[command(flatten)]
    flags: FileFlags,
}

/// `table` is as in `id int, name text`. Gives what COPY would be sent, with `|` between cells and `/` between rows.
fn try_read(table: &str, file: &[u8], flags: &str) -> Result<String> {
    let columns = Vec::from_iter(table.split(", ").map(|column| {
        let (name, data_type) = column.rsplit_once(' ').unwrap();
        Column { name: name.into(), data_type: DataType::parse(data_type).unwrap(), is_nullable: true }
    }));
    let flags = Command::parse_from(["import"].into_iter().chain(flags.split_whitespace())).flags;
    let (mut rows, mut output) = (Rows::open(file, &columns, &flags)?, Vec::new());
    while rows.write_next(&mut output)?.is_some() {}
    Ok(String::from_utf8(output).unwrap().lines().collect::<Vec<_>>().join("/").replace('\t', "|"))
}

/// An expectation that starts with `!` is part of a refusal.
#[track_caller]
fn check(table: &str, file: impl AsRef<[u8]>, flags: &str, expected: &str) {
    let shown = String::from_utf8_lossy(file.as_ref()).chars().take(200).collect::<String>();
    match (try_read(table, file.as_ref(), flags).map_err(|error| crate::one_line(&error)), expected.strip_prefix('!')) {
        (Err(message), Some(part)) => assert!(message.contains(part), "{shown:?} gave: {message}"),
        (outcome, _) => assert_eq!(outcome.as_deref(), Ok(expected), "{shown:?}"),
    }
}

#[track_caller]
fn check_cells(data_type: &str, flags: &str, cases: &[(&str, &str)]) {
    for (cell, expected) in cases {
        check(&format!("value {data_type}"), format!("value\n\"{}\"\n", cell.replace('"', "\"\"")), flags, expected);
    }
}

const STAFF: &str = "id int, full_name text";

#[test]
fn files_as_people_save_them_give_the_clean_rows() {
    for file in [
        "id,full_name\n1,\"Å, b\"\n2,\n",
        "\u{feff}id,full_name\r\n1,\"Å, b\"\r\n2,",
        "sep=;\n\"Staff\" list, 2024;\n\nID; Full Name\n1; Å, b\n;\n2; \n\n",
        "\tid\tfull-name\t\r\t1\tÅ, b\t\r\tid\tfull-name\t\r\t2\t\r",
        "id, Remarks, full_name\n1, \"x, y\", \"Å, b\" \n2, z, \n",
        "\"id\",\"full_name\"\n\"1\",\"Å, b\"\n\"\",\"\"\n\u{feff}\"id\",\"full_name\"\n\"2\",\"\"\n",
    ] {
        check(STAFF, file, "--skip remarks", r"1|Å, b/2|\N");
    }
    check(STAFF, b"id,full_name\n1,caf\xe9\n", "--encoding windows-1252", "1|café");
    check(STAFF, "\u{feff}id,full_name\n1,café\n", "--encoding windows-1252", "1|café");
    check(STAFF, "\"id\", \"full_name\"\n1, a\n", "", "1|a");
    check("word text", "word;\na;\n", "", "a");
}

#[test]
fn text_arrives_as_it_was_written() {
    check(STAFF, "id,full_name\n1, a \n2,5\" nail\n3,\"\"\"b\"\"\"\n", "", "1| a /2|5\" nail/3|\"b\"");
    check(STAFF, "id,full_name\r\n1,\"a\r\nb\rc\nd\\\"\r\n", "", r"1|a\r\nb\rc\nd\\");
    check("word text", "word\n\"\"\n\na\n", "", "/a");
}

#[test]
fn quotes_tell_text_from_null_unless_every_cell_has_them() {
    check(STAFF, "id,full_name\n1,\"\"\n2,\n3,\"NA\"\n4,NA\n\"NA\",a\n", "--null NA", r"1|/2|\N/3|NA/4|\N/\N|a");
    check(STAFF, "id,full_name\n\"1\",\"\"\n", "", "1|");
    check("a text, b text", "\"a\",\"b\"\n\"NA\",\"\"\n", "--null NA", "NA|");

    let all_quoted = "\"id\",\"full_name\"\n\"1\",\"NA\"\n";
    check(STAFF, all_quoted, "--null NA", r"1|\N");
    let late_null = format!("{all_quoted}{}\"3\",NA\n", format!("\"2\",\"{}\"\n", "x".repeat(2000)).repeat(600));
    check(STAFF, late_null, "--null NA", "!line 603: a cell without quotes leaves in doubt whether line 2");
}

#[test]
fn a_row_like_the_header_is_dropped_only_if_it_cannot_be_data() {
    let (table, file) = ("a text, b text", "a,b\nx,y\na,b\n");
    check(table, file, "", "!line 3: this row could be data, or the header again; give --repeated-header");
    check(table, file, "--repeated-header load", "x|y/a|b");
    check(table, file, "--repeated-header skip", "x|y");
}

#[test]
fn a_long_header_matches_the_name_that_was_cut_from_it() {
    let header = "Wie oft haben Sie im letzten Jahr die Bücherei besucht, und zwar für Bücher?";
    for name in [header.to_owned(), header.to_lowercase().replace(',', "").replace(' ', "_")] {
        let name = name[..name.floor_char_boundary(63)].replace(", ", "; ");
        check(&format!("id int, {name} int"), format!("id,\"{header}\"\n1,4\n"), "", "1|4");
    }
    check("id int, # int", "id,%\n1,2\n", "", "!no column \"%\"");
}

#[test]
fn without_a_header_the_delimiter_is_never_guessed() {
    let table = "name text, price numeric";
    check(table, "Müller;1,5\nLee;2\n", "--no-header", "Müller|1.5/Lee|2");
    check(table, "Müller;1,5\n", "--no-header", "!could be ',' or ';'; give --delimiter");
    check(table, "Müller;1,5\n", "--no-header --delimiter semicolon", "Müller|1.5");
}

#[test]
fn a_row_of_totals_is_not_loaded() {
    let table = "name text, price numeric";
    check(table, "name,price\na,1.25\nb,2.5\nTotal,3.75\n", "", "!line 4: the row \"Total\" holds the total");
    check(table, "name,price\nShell,1.25\nTotal,2.5\nBP,3.75\n", "", "Shell|1.25/Total|2.5/BP|3.75");
}

#[test]
fn a_broken_file_is_refused_with_the_line_and_the_cause() {
    for (file, expected) in [
        (&b"id,full_name\r\n\r\n1,\"a\r\nb\"\r\n\r\n2,b,c\r\n"[..], "!line 6: cell 3, \"c\", is under no column"),
        (b"id,full_name\n1,a\nTotal", "!line 3: 2 cells are needed, and it has 1"),
        (b"id,full_name\n1,\"a\n2,b\n", "!line 2: a quote opens here and is never closed"),
        (b"id,full_name\n1,\"a\n2,\"b\"\n", "!line 2: a quote opens here, and more text follows"),
        (b"id\tfull_name\n1\t\"Al\" Lee\n", "!line 2: a quote opens here, and more text follows"),
        (b"id,full_name\n1,caf\xe9\n", "!line 2: the text is not UTF-8"),
        (b"i\0d\0\n\x001\0", "!line 1: the text holds a NUL character"),
        (b"title\nid,nam\n", "!line 2: the table has no column \"nam\""),
        (b"id,ID\n", "!line 1: the header names column \"id\" twice"),
        (b"1,a\n", "!no header row names any of the table's columns (id, full_name)"),
        (b"\n", "!the file is empty"),
    ] {
        check(STAFF, file, "", expected);
    }
    check(STAFF, b"id,full_name\n1,caf\xe9\n", "--encoding shift_jis", "!line 2: the text is not Shift_JIS");
}

#[test]
fn a_damaged_file_is_refused_or_read_but_never_panics() {
    let pieces: [&[u8]; 13] =
        [b"\"", b",", b";", b"\t", b"\r", b"\n", b"\0", b"\xff\xfe", b"\xef\xbb\xbf", b"\xc3", b"id", b" ", b"9"];
    let (mut random, mut readable) = (StdRng::seed_from_u64(1), 0);
    for _ in 0..500 {
        let mut file = "Staff\r\nid,day,name\r\n1,13 Mar 2024 2:30 PM,\"a,\nb\"\r\n2,,å\r\n".as_bytes().to_vec();
        for _ in 0..random.random_range(1..4) {
            let start = random.random_range(0..=file.len());
            let end = file.len().min(start + random.random_range(0..3));
            file.splice(start..end, pieces.choose(&mut random).unwrap().iter().copied());
        }
        readable += usize::from(try_read("id int, day timestamp, name text", &file, "").is_ok());
    }
    assert!((20..450).contains(&readable), "{readable}");
}

#[test]
fn numbers_are_read_only_where_they_have_one_meaning() {
    check_cells(
        "numeric",
        "",
        &[
            (" 1,5", "1.5"),
            ("1.234,50", "1234.50"),
            ("1,234.5", "1234.5"),
            ("1\u{202f}234", "1234"),
            ("1’234.5", "1234.5"),
            ("1.234", "1.234"),
            ("0,125", "0.125"),
            ("−7.5e−3", "-7.5e-3"),
            ("NaN", "NaN"),
            ("1,234", "!\"1,234\" could be 1234 or 1.234; give --decimal"),
            ("(7.25)", "!is not a number"),
            ("12 kg", "!is not a number"),
            ("1,23,4", "!is not a number"),
            ("-", "!--null"),
        ],
    );
    check_cells(
        "int",
        "",
        &[
            ("5.0", "5"),
            ("3.000", "!could be 3.000 or 3000"),
            ("2.5", "!not a whole number"),
            ("1.23457E+11", "!may have lost digits"),
        ],
    );
    check_cells("int", "--decimal comma", &[("1.234", "1234"), ("1.5", "!with the decimal mark given")]);
}

#[test]
fn other_cells_settle_the_decimal_mark_or_it_is_asked_for() {
    let table = "n int, a numeric, b numeric";
    check(table, "n\ta\n3.000\t1.250\n1\t12,50\n", "", "3000|1250/1|12.50");
    check(table, "n,a\n\"3,000\",\"1,250\"\n1,12.50\n", "", "3000|1250/1|12.50");
    check(table, "a\tb\n52.520\t12,50\n", "", "!\"52.520\" could be");
    check(table, "a\n1.250\n\"1,5\"\n1.5\n", "", "!\"1.250\" could be");
    check(table, "n;a\n1;1.250\n", "", "!\"1.250\" could be");

    let late_comma = format!("n\ta\n1\t1.250\n{}3\t12,50\n", "2\t2\n".repeat(20_000));
    check(table, late_comma, "", "!line 20003, column a: \"12,50\" leaves in doubt what \"1.250\", above it, means");
}

#[test]
fn every_spelling_of_a_date_obeys_the_order_given() {
    for cell in ["04/03/2024", "4. 3. 2024", "4.3.2024.", "4 3 2024", "4 - 3 - 2024", "04,03,2024"] {
        check_cells("date", "--dates dmy", &[(cell, "2024-03-04")]);
        check_cells("date", "--dates mdy", &[(cell, "2024-04-03")]);
        check_cells("date", "", &[(cell, "!could have the day or the month first; give --dates")]);
    }
    for cell in ["2024/3/4", "20240304", "2024年3月4日", "4-Mar-2024", "04MAR2024", "Monday, March 4th, 2024"] {
        check_cells("date", "--dates mdy", &[(cell, "2024-03-04")]);
    }
    check_cells("date", "", &[("31.1.2024", "2024-01-31"), ("1/31/2024", "2024-01-31"), ("2/02/2024", "2024-02-02")]);
    check_cells(
        "date",
        "--dates mdy",
        &[
            ("Mon 04/03/2024", "!was read as 2024-04-03, which is another day of the week"),
            ("31/01/2024", "!day 1 of month 31"),
            ("45355", "!serial number"),
            ("040324", "!not understood as a date"),
            ("4/3/024", "!not understood as a date"),
            ("today", "!not understood as a date"),
            ("on 04/03/2024", "!not understood as a date"),
            ("10:00 04/03/2024", "!not understood as a date"),
            ("4 März 2024", "!not understood as a date"),
        ],
    );
    check_cells(
        "date[]",
        "--dates dmy",
        &[(r#"{04/03/2024, NULL,"5 3 2024"}"#, r#"{"2024-03-04", NULL,"2024-03-05"}"#)],
    );
}

#[test]
fn a_century_is_never_guessed() {
    for cell in ["4/3/65", "4-Mar-65", "Mar 4, 65", "04MAR65"] {
        check_cells("date", "--dates dmy", &[(cell, "!does not say its century")]);
        check_cells("date", "--dates dmy --earliest-year 1965", &[(cell, "1965-03-04")]);
        check_cells("date", "--dates dmy --earliest-year 1966", &[(cell, "2065-03-04")]);
    }
    check_cells("date", "--earliest-year 2000", &[("24-03-04", "!the day, the month or the year first")]);
    check_cells(
        "date",
        "--earliest-year 2000 --dates ymd",
        &[("24-03-04", "2024-03-04"), ("4 Mar 2024", "2024-03-04")],
    );
}

#[test]
fn times_and_zones_are_rewritten_or_refused() {
    check_cells(
        "timestamptz",
        "",
        &[
            ("2024-07-01 12:00:00.5+05:30", "2024-07-01 12:00:00.5+05:30"),
            ("Mon Jul 01 2024 12:00:00 GMT+0200 (Central European Summer Time)", "2024-07-01 12:00:00+02:00"),
            ("Mon, 1 Jul 2024 12:00:00 -0700", "2024-07-01 12:00:00-07:00"),
            ("Mon Jul  1 12:00:00 CEST 2024", "2024-07-01 12:00:00 CEST"),
            ("2024-07-01 12:00 UTC+2", "2024-07-01 12:00:00+02:00"),
            ("2024-07-01 12:00:00 +0530 IST", "2024-07-01 12:00:00+05:30"),
            ("2024-07-01 12:00:00,25 Europe/Paris", "2024-07-01 12:00:00.25 Europe/Paris"),
            ("20240701T120000Z", "2024-07-01 12:00:00 Z"),
            ("July 1, 2024 at 12:05\u{202f}a.m.", "2024-07-01 00:05:00"),
            ("2024-07-01 12:00 IST", "!\"IST\", in \"2024-07-01 12:00 IST\", is not the name of one time zone"),
            ("2024-07-01 12:00 CET+1", "!not the name of one time zone"),
            ("2024-07-01 12.30", "!time of day"),
        ],
    );
    check_cells(
        "time",
        "",
        &[("2 PM", "14:00:00"), ("9:05", "09:05:00"), ("0.5", "!time of day"), ("now", "!time of")],
    );
    check_cells(
        "interval",
        "",
        &[
            ("1 year 2 mons -3 days +04:05:06.5", "1 year 2 mons -3 days +04:05:06.5"),
            ("PT90M", "PT90M"),
            ("1,5 hours", "!length of time"),
            ("90", "!length of time"),
        ],
    );
    check_cells("boolean", "", &[("TRUE", "TRUE"), ("of", "!not true or false")]);
}
