//! Chooses among users' routines of one name, by the steps of PostgreSQL's manual, chapter "Type Conversion".

use crate::functions::{Coercion, common_type, is_preferred, resolve_cast};
use henge_base::{Result, err};
use henge_catalog::{DeclaredType, ParameterMode, Polymorph, Routine, RoutineKind};
use henge_value::{Base, DataType};
use std::sync::Arc;

/// The arguments of a call, as far as they decide which routine it means.
pub struct Given<'a> {
    pub types: Vec<DataType>,
    /// Those of the last arguments.
    pub names: &'a [String],
    /// Whether the last argument is marked VARIADIC.
    pub is_variadic: bool,
}

/// A routine that can take a call's arguments.
pub struct Match {
    pub routine: Arc<Routine>,
    /// The parameter that each argument is for.
    pub places: Vec<usize>,
    /// The type that each argument must have.
    pub wanted: Vec<DeclaredType>,
    /// Whether the last arguments are gathered into an array.
    pub gathers: bool,
}

impl Match {
    /// `None` unless the arguments fit in number and by name. Their types are not looked at.
    pub fn arrange(routine: &Arc<Routine>, given: &Given<'_>) -> Option<Self> {
        // A CALL has arguments for OUT parameters too.
        let is_passed = |place: &usize| routine.kind == RoutineKind::Procedure || routine.parameters[*place].is_input();
        let passed = Vec::from_iter((0..routine.parameters.len()).filter(is_passed));
        let variadic = passed.last().copied().filter(|last| routine.parameters[*last].mode == ParameterMode::Variadic);
        let gathered = variadic.filter(|_| !given.is_variadic && given.types.len() >= passed.len());
        if gathered.is_some() && !given.names.is_empty() {
            return None;
        }

        let positional = 0..given.types.len() - given.names.len();
        let mut places: Vec<usize> =
            positional.map(|number| passed.get(number).copied().or(gathered)).collect::<Option<_>>()?;
        for name in given.names {
            let place =
                passed.iter().find(|place| routine.parameters[**place].name == *name && !places.contains(place))?;
            places.push(*place);
        }
        if !passed.iter().all(|place| places.contains(place) || routine.parameters[*place].default.is_some()) {
            return None;
        }

        let wanted = places.iter().map(|place| match routine.parameters[*place].data_type {
            DeclaredType::Exact(array) if Some(*place) == gathered => {
                DeclaredType::Exact(array.element().unwrap_or(array))
            }
            DeclaredType::Polymorphic { compatible, .. } if Some(*place) == gathered => {
                DeclaredType::Polymorphic { form: Polymorph::Element, compatible }
            }
            declared => declared,
        });
        Some(Self { routine: routine.clone(), wanted: wanted.collect(), places, gathers: gathered.is_some() })
    }

    fn accepts(&self, types: &[DataType]) -> bool {
        let pairs = || self.wanted.iter().copied().zip(types.iter().copied());
        let is_castable = |(wanted, given): (DeclaredType, DataType)| {
            wanted.fixed().is_none_or(|wanted| resolve_cast(given, wanted, Coercion::Implicit).is_ok())
        };
        pairs().all(is_castable) && Polymorphs::settle(pairs()).is_some()
    }

    /// How many arguments have fixed types that pass the test.
    fn count(&self, types: &[DataType], test: impl Fn(DataType, DataType) -> bool) -> usize {
        self.wanted
            .iter()
            .zip(types)
            .filter(|(wanted, given)| wanted.fixed().is_some_and(|it| test(it, **given)))
            .count()
    }

    pub fn is_exact(&self, types: &[DataType]) -> bool {
        self.count(types, |wanted, given| wanted.oid() == given.oid()) == types.len()
    }
}

fn keep_best(matches: &mut Vec<Match>, score: impl Fn(&Match) -> usize) {
    let best = matches.iter().map(&score).max();
    matches.retain(|each| Some(score(each)) == best);
}

/// The best matches, of which a valid call has one. `routines` are in the order of the search path.
pub fn choose(routines: &[Arc<Routine>], given: &Given<'_>) -> Vec<Match> {
    let types = &given.types[..];
    let mut matches: Vec<Match> = Vec::new();
    for new in routines.iter().filter_map(|routine| Match::arrange(routine, given)).filter(|it| it.accepts(types)) {
        // Of two that take the same types, an earlier schema's wins, and then one that gathers no arguments.
        let is_alike = |old: &Match| old.wanted == new.wanted;
        if !matches
            .iter()
            .any(|old| is_alike(old) && (old.routine.schema != new.routine.schema || new.gathers && !old.gathers))
        {
            matches.retain(|old| !(is_alike(old) && old.gathers && !new.gathers));
            matches.push(new);
        }
    }

    keep_best(&mut matches, |each| usize::from(each.is_exact(types)));
    keep_best(&mut matches, |each| each.count(types, DataType::same_as));
    keep_best(&mut matches, |each| {
        each.count(types, |wanted, given| {
            wanted.same_as(given) || is_preferred(wanted) && wanted.category() == given.category()
        })
    });
    for index in (0..types.len()).filter(|index| types[*index] == DataType::UNKNOWN) {
        let category = |each: &Match| each.wanted[index].fixed().map(DataType::category);
        keep_best(&mut matches, |each| usize::from(category(each) == Some('S')));
        if matches.windows(2).all(|pair| category(&pair[0]) == category(&pair[1])) {
            keep_best(&mut matches, |each| usize::from(each.wanted[index].fixed().is_some_and(is_preferred)));
        }
    }
    let known = Vec::from_iter(types.iter().filter(|each| **each != DataType::UNKNOWN));
    if let Some(first) = known.first().filter(|first| known.iter().all(|other| other.same_as(***first))) {
        keep_best(&mut matches, |each| usize::from(each.accepts(&vec![**first; types.len()])));
    }
    matches
}

/// What the two families of polymorphic types stand for in one call: first the plain one, then the compatible one.
#[derive(Default)]
pub struct Polymorphs([Family; 2]);

#[derive(Default)]
struct Family {
    element: Option<DataType>,
    /// Its range and multirange.
    ranges: Option<(Base, Base)>,
}

impl Polymorphs {
    /// From parameters and their arguments' types. `None` if those disagree.
    pub fn settle(pairs: impl Iterator<Item = (DeclaredType, DataType)> + Clone) -> Option<Self> {
        let mut settled = Self::default();
        for (is_compatible, family) in [false, true].into_iter().zip(&mut settled.0) {
            let members = Vec::from_iter(pairs.clone().filter_map(|(declared, given)| match declared {
                DeclaredType::Polymorphic { form, compatible } if compatible == is_compatible => Some((form, given)),
                _ => None,
            }));
            let (mut elements, mut subtype) = (Vec::new(), None);
            for (form, given) in members.iter().filter(|(_, given)| *given != DataType::UNKNOWN) {
                elements.push(match form {
                    Polymorph::Array => given.element()?,
                    Polymorph::Range | Polymorph::Multirange => {
                        let own = given.scalar()?.range_type()?;
                        let is_of_form = given.base.is_multirange() == (*form == Polymorph::Multirange);
                        let agrees =
                            *family.ranges.get_or_insert((own.range, own.multirange)) == (own.range, own.multirange);
                        *subtype.insert((is_of_form && agrees).then(|| DataType::of(own.subtype))?)
                    }
                    _ => *given,
                });
            }

            family.element = match elements.first() {
                _ if is_compatible => {
                    Some(common_type("call", &elements).ok().filter(|it| subtype.is_none_or(|own| it.same_as(own)))?)
                }
                Some(first) if elements.iter().any(|other| !other.same_as(*first)) => return None,
                first => first.copied(),
            };
            family.element =
                family.element.map(|it| if it.domain.is_some() && !is_compatible { it } else { it.without_typmod() });
            let suits = |(form, _): &(Polymorph, DataType)| match form {
                Polymorph::NonArray | Polymorph::Array => family.element.is_none_or(|element| !element.is_array),
                Polymorph::Enum => family.element.is_some_and(|element| element.category() == 'E'),
                _ => true,
            };
            if !members.iter().all(suits) {
                return None;
            }
        }
        Some(settled)
    }

    pub fn resolve(&self, declared: DeclaredType) -> Result<DataType> {
        let DeclaredType::Polymorphic { form, compatible } = declared else {
            let misused = || err!(FEATURE_NOT_SUPPORTED, "trigger functions can only be called as triggers");
            return declared.fixed().ok_or_else(misused);
        };
        let Family { element, ranges } = &self.0[usize::from(compatible)];
        let resolved = match form {
            Polymorph::Array => match element {
                Some(array) if array.is_array => {
                    return Err(err!(UNDEFINED_OBJECT, "could not find array type for data type {array}"));
                }
                _ => element.map(DataType::array),
            },
            Polymorph::Range => ranges.map(|(range, _)| DataType::of(range)),
            Polymorph::Multirange => ranges.map(|(_, multirange)| DataType::of(multirange)),
            _ => *element,
        };
        resolved.ok_or_else(|| {
            err!(DATATYPE_MISMATCH, "could not determine polymorphic type because input has type unknown")
        })
    }
}
