//! Seeded property tests of the encodings, and their frozen bytes.

use crate::datetime::{CalendarDate, DAY};
use crate::types::{Bits, Citext, MacAddress, Money, Network, Ranges, Span, TimeTz};
use crate::*;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use std::hash::BuildHasher;

fn types() -> Vec<DataType> {
    let names =
        "bool int2 int4 int8 float4 float8 numeric text bytea uuid date time timestamp timestamptz interval jsonb";
    let scalars = names.split(' ').map(|name| DataType::parse(name).unwrap());
    let scalars = scalars.chain(Base::ALL.iter().filter(|base| base.is_boxed()).map(|base| DataType::of(*base)));
    scalars.clone().chain(scalars.map(DataType::array)).collect()
}

/// Favours small magnitudes, so that equal and neighbouring values are common.
fn integer(random: &mut StdRng, bits: u32) -> i64 {
    random.random::<i64>() >> if random.random() { 62 } else { random.random_range(64 - bits..64) }
}

fn string(random: &mut StdRng) -> String {
    let pieces = ["a", "b", " ", "\"", "\\", "{", ",", "é", "NULL", "\u{1}", "a string too long to be held inline"];
    (0..random.random_range(0..4)).map(|_| *pieces.choose(random).unwrap()).collect()
}

fn number(random: &mut StdRng) -> Numeric {
    let zeros = "0".repeat(*[0, 0, 1, 2, 30].choose(random).unwrap());
    format!("{}{zeros}e{}", integer(random, 64), integer(random, 6) - zeros.len() as i64).parse().unwrap()
}

fn document(random: &mut StdRng, depth: u32) -> Json {
    let count = random.random_range(0..3);
    match random.random_range(0..if depth == 0 { 4 } else { 6 }) {
        0 => Json::Null,
        1 => Json::Bool(random.random()),
        2 => Json::Number(number(random)),
        3 => Json::String(string(random).into()),
        4 => Json::Array((0..count).map(|_| document(random, depth - 1)).collect()),
        _ => Json::object((0..count).map(|_| (string(random).into(), document(random, depth - 1))).collect()),
    }
}

fn value(random: &mut StdRng, data_type: DataType) -> Value {
    if random.random_ratio(1, 12) {
        return Value::Null;
    }
    if let Some(element_type) = data_type.element() {
        let mut dimension = |_| Dimension { length: random.random_range(1..3), lower: random.random_range(0..2) };
        let dimensions = [0, 1].map(&mut dimension);
        let dimensions = &dimensions[..random.random_range(0..3)];
        let elements = (0..Array::element_count(dimensions)).map(|_| value(random, element_type)).collect();
        return Array::new(dimensions, elements).unwrap().into();
    }
    let special = random.random_ratio(1, 4);
    match data_type.base {
        Base::Bool => Value::Bool(random.random()),
        Base::Int2 | Base::Int4 | Base::Int8 => integer(random, data_type.length() as u32 * 8).into(),
        Base::Float4 | Base::Float8 if special => {
            (*[0.0, -0.0, f64::NAN, -f64::NAN, f64::INFINITY, f64::NEG_INFINITY].choose(random).unwrap()).into()
        }
        Base::Float4 => Value::Float(f32::from_bits(random.random()).into()),
        Base::Float8 => f64::from_bits(random.random()).into(),
        Base::Numeric if special => {
            [Numeric::NaN, Numeric::Infinity, Numeric::NegativeInfinity].choose(random).cloned().into()
        }
        Base::Numeric => number(random).into(),
        Base::Text => string(random).into(),
        Base::Bytea => integer(random, 64).to_be_bytes()[random.random_range(0..9)..].into(),
        Base::Uuid => uuid::Uuid::from_u128(random.random()).into(),
        Base::Date => Value::Date(integer(random, 22) as i32),
        Base::Time => Value::Time(integer(random, 40).rem_euclid(DAY)),
        Base::Timestamp => Value::Timestamp(if special { i64::MIN } else { integer(random, 58) }),
        Base::TimestampTz => Value::TimestampTz(if special { i64::MAX } else { integer(random, 58) }),
        Base::Interval => {
            let (months, days) = (integer(random, 20) as i32, integer(random, 20) as i32 * 30);
            Interval { months, days, micros: integer(random, 64) }.into()
        }
        Base::Jsonb => document(random, 2).into(),
        base => boxed_value(random, base),
    }
}

fn one_of(random: &mut StdRng, base: Base, texts: &[&str]) -> Value {
    Value::parse_text(texts.choose(random).unwrap(), DataType::of(base), &Utc).unwrap()
}

fn boxed_value(random: &mut StdRng, base: Base) -> Value {
    match base {
        Base::TimeTz => Value::boxed(TimeTz::new(integer(random, 40).rem_euclid(DAY), integer(random, 16)).unwrap()),
        Base::Inet | Base::Cidr => {
            let width = if random.random() { 32 } else { 128 };
            let address =
                u128::from(integer(random, 64) as u64).rotate_left(random.random_range(0..128)) >> (128 - width);
            let inet = Network { width, address, prefix: random.random_range(0..=width) };
            Value::boxed(if base == Base::Cidr { inet.network() } else { inet })
        }
        Base::Macaddr | Base::Macaddr8 => {
            Value::boxed(MacAddress(integer(random, 64).to_le_bytes()[..base.info().length as usize].into()))
        }
        Base::Bit | Base::Varbit => {
            Value::boxed((0..random.random_range(0..20)).map(|_| random.random_ratio(1, 5)).collect::<Bits>())
        }
        Base::Money => Value::boxed(Money(integer(random, 64))),
        Base::Citext => Value::boxed(Citext(string(random).into())),
        Base::TsVector => one_of(random, base, &["", "a", "a:1", "a:1A,3 b:2", "'é b' ab:7C"]),
        Base::TsQuery => one_of(random, base, &["a", "ab:*", "a & !b", "a:AB | b <-> c", "(a | b) <2> é"]),
        Base::RegConfig => one_of(random, base, &["simple", "english", "german"]),
        Base::JsonPath => one_of(random, base, &["$", "$.a[*]", "strict $.a ? (@ > 1)", "$.a.size() + 1"]),
        _ => {
            let subtype = base.range_type().expect("every type needs a way to make samples").subtype;
            let mut spans = Vec::new();
            for _ in 0..if base.is_multirange() { 4 } else { 1 } {
                let [lower, upper] = [(); 2].map(|()| (value(random, DataType::of(subtype)), random.random()));
                spans.extend(Span::new(subtype, lower, upper).ok().flatten());
            }
            Value::boxed(Ranges::new(base, spans).unwrap())
        }
    }
}

#[test]
fn the_keys_of_ranges_sort_as_their_bounds_do() {
    for_samples(400, |random, data_type, left| {
        let right = value(random, data_type);
        if let (Ok(first), Ok(second)) = (left.as_datum::<Ranges>(), right.as_datum::<Ranges>()) {
            assert_eq!(left.cmp(&right), first.spans().cmp(second.spans()), "{left:?} {right:?}");
        }
    });
}

fn for_samples(count: usize, mut check: impl FnMut(&mut StdRng, DataType, Value)) {
    let mut random = StdRng::seed_from_u64(1);
    for data_type in types() {
        for _ in 0..count {
            let sample = value(&mut random, data_type);
            check(&mut random, data_type, sample);
        }
    }
}

fn key_of(value: &Value, order: KeyOrder) -> Vec<u8> {
    let mut out = Vec::new();
    key::encode(value, order, &mut out);
    out
}

#[test]
fn a_value_is_three_words() {
    assert_eq!(size_of::<Value>(), 24);
}

#[test]
fn keys_and_hashes_agree_with_the_order_of_values() {
    for_samples(400, |random, data_type, left| {
        let right = value(random, data_type);
        let order = KeyOrder { descending: random.random(), nulls_first: random.random() };
        let (left_key, right_key) = (key_of(&left, order), key_of(&right, order));
        assert_eq!(left_key.cmp(&right_key), order.compare(&left, &right), "{left:?} {right:?} {order:?}");
        assert!(!matches!(left_key[0], 0x00 | 0xff));
        let hash = |value| rustc_hash::FxBuildHasher.hash_one(value);
        assert!(if left == right { hash(&left) == hash(&right) } else { !left_key.starts_with(&right_key) });
        if data_type.base != Base::Jsonb && !data_type.base.is_boxed() {
            let both = [left_key, right_key.clone()].concat();
            let mut input = &both[..];
            assert_eq!(key::decode(&mut input, data_type, order).unwrap(), left);
            assert_eq!(input, right_key);
        }
    });
}

#[test]
fn every_form_gives_back_the_same_value() {
    let context = Zone::parse("america/new_york").unwrap();
    for_samples(150, |_, data_type, sample| {
        let text = sample.to_text(data_type, &context);
        let mut binary = Vec::new();
        sample.to_binary(data_type, &Utc, &mut binary);
        let mut copies = vec![
            row::decode(&row::encode([(3, &sample)])).unwrap().remove(0).1,
            postcard::from_bytes(&postcard::to_stdvec(&sample).unwrap()).unwrap(),
        ];
        if !sample.is_null() {
            copies.push(Value::parse_text(&text, data_type, &context).unwrap());
            copies.push(Value::from_binary(&binary, data_type, &Utc).unwrap());
        }
        for copy in copies {
            assert_eq!((copy.to_text(data_type, &context), &copy), (text.clone(), &sample));
        }
    });
}

#[test]
fn a_reader_finds_any_columns_and_tells_null_from_absent() {
    let (mut random, types) = (StdRng::seed_from_u64(2), types());
    for _ in 0..300 {
        let ids = || (0..20).chain([300, 65_534, 65_535]);
        let mut stored = std::collections::BTreeMap::new();
        for id in ids() {
            let data_type = *types.choose(&mut random).unwrap();
            stored.extend(random.random_bool(0.7).then(|| (id, value(&mut random, data_type))));
        }
        let bytes = row::encode(stored.iter().map(|(id, value)| (*id, value)));
        let mut reader = row::Reader::new(&bytes).unwrap();
        for id in ids().filter(|_| random.random()) {
            assert_eq!(reader.column(id).unwrap().as_ref(), stored.get(&id));
        }
    }
}

#[test]
fn damaged_input_is_refused_or_read_but_never_panics() {
    let (mut refused, mut read) = (0, 0);
    for_samples(200, |random, data_type, sample| {
        let mut damage = |mut bytes: Vec<u8>| {
            for _ in 0..random.random_range(1..4) {
                let at = random.random_range(0..=bytes.len());
                let end = bytes.len().min(at + random.random_range(0..2));
                let byte = if random.random() { random.random() } else { *b"99-.:e{}\"".choose(random).unwrap() };
                bytes.splice(at..end, vec![byte; random.random_range(0..3)]);
            }
            bytes
        };
        let mut binary = Vec::new();
        sample.to_binary(data_type, &Utc, &mut binary);
        let text = damage(sample.to_text(data_type, &Utc).into_bytes());
        let outcomes = [
            Value::parse_text(&String::from_utf8_lossy(&text), data_type, &Utc),
            Value::from_binary(&damage(binary), data_type, &Utc),
            key::decode(&mut &damage(key_of(&sample, KeyOrder::ASCENDING))[..], data_type, KeyOrder::ASCENDING),
            row::decode(&damage(row::encode([(1, &sample)]))).map(|mut row| row.pop().unwrap_or_default().1),
        ];
        for outcome in outcomes {
            *if outcome.map(|value| value.to_text(data_type, &Utc)).is_ok() { &mut read } else { &mut refused } += 1;
        }
    });
    assert!(refused > 1000 && read > 1000, "{refused} refused and {read} read");
}

#[test]
fn stored_formats_do_not_change() {
    let samples = [
        ("int8", "-300", "7dfed4", "011a5702"),
        ("text", "ab", "4061620001", "013a6162"),
        ("numeric", "12.50", "1381020d3300", "012b02c409"),
        ("date", "2000-01-03", "8102", "015104"),
        ("float8", "1", "40bff0000000000000", "012708000000000000f03f"),
        ("int4[]", "{1,NULL}", "408101fe008102810100", "017f09190219041902190208"),
        ("citext", "Ab", "4061620001", "01b61a3075424162"),
        ("jsonb", "{\"a\": true}", "458101406100014301", "018d9c39611102"),
    ];
    for (name, text, key, row) in samples {
        let sample = Value::parse_text(text, DataType::parse(name).unwrap(), &Utc).unwrap();
        assert_eq!(hex::encode(key_of(&sample, KeyOrder::ASCENDING)), key, "{name}");
        assert_eq!(hex::encode(row::encode([(0, &sample)])), row, "{name}");
    }
}

#[test]
fn the_calendar_agrees_with_jiff() {
    for days in (-4_000_000..2_900_000).step_by(997) {
        let expected = jiff::civil::date(2000, 1, 1) + jiff::Span::new().days(days);
        let date = CalendarDate::from_days(days);
        assert_eq!(
            CalendarDate::new(expected.year().into(), expected.month().into(), expected.day().into()),
            Some(date)
        );
        assert_eq!(date.days(), days);
        assert_eq!(date.iso_week().1, i64::from(expected.iso_week_date().week()));
    }
}

#[test]
fn records_cannot_nest_or_grow_without_bound() {
    for (width, levels) in [(1, RECORD_DEPTH_MAX), (150, 2)] {
        let fields: Arc<[_]> = vec![("f".to_owned(), DataType::RECORD); width].into();
        let wrap = |inner: &Value| Value::checked_record(fields.clone(), vec![inner.clone(); width]).ok();
        assert_eq!(std::iter::successors(Some(Value::Null), wrap).skip(1).take(50).count(), levels);
    }
}
