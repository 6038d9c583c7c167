//! The functions that a selector may call, with Kubernetes' quantities and versions.

use std::{
    any::Any,
    cell::Cell,
    cmp::Ordering,
    sync::{Arc, LazyLock},
};

use cel::{
    DeclarationError, Env, ExecutionError, RuntimeOptions, add_member_overload, add_overload,
    common::{
        types::{CelBool, CelInt, CelString, Kind, Type},
        value::{StaticVal, Val},
    },
    extensions,
};

use super::limits::MAX_ITERATIONS;
use crate::model::Quantity;

/// Those whose results and cost are known to be bounded. Kubernetes has more.
const FUNCTIONS: &str = "bool double dyn int string uint size contains endsWith startsWith matches \
    charAt indexOf join lastIndexOf lowerAscii replace split substring trim upperAscii \
    equivalent intersects hasValue none of or orValue value \
    compareTo isGreaterThan isLessThan isQuantity isSemver major minor patch quantity semver";

pub static ENVIRONMENT: LazyLock<Arc<Env>> =
    LazyLock::new(|| Arc::new(environment().expect("no function is declared twice")));

thread_local! {
    /// In Kubernetes, `==` between such a value and another type is an error. Here it can only be false.
    static MISMATCH: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread has made such a comparison since it last asked.
pub fn take_mismatch() -> bool {
    MISMATCH.take()
}

pub fn has_function(name: &str, argument_count: usize) -> bool {
    let normalizes = matches!(name, "semver" | "isSemver") && argument_count > 1;
    !normalizes && FUNCTIONS.split_whitespace().any(|known| known == name)
}

/// A quantity or a version. They share their functions, but do not compare with each other.
#[derive(Clone, Debug)]
pub enum Measure {
    Quantity(Quantity),
    Version(semver::Version),
}

static MEASURE_TYPE: Type = Type::simple_type(Kind::Opaque, "kubernetes.Measure");

impl Measure {
    fn compare(&self, other: &Self) -> Result<Ordering, ExecutionError> {
        match (self, other) {
            (Self::Quantity(own), Self::Quantity(other)) => Ok(own.cmp(other)),
            (Self::Version(own), Self::Version(other)) => Ok(own.cmp_precedence(other)),
            _ => Err(ExecutionError::function_error(
                "compareTo",
                "a quantity and a version do not compare",
            )),
        }
    }

    fn version_part(&self, part: fn(&semver::Version) -> u64) -> Result<CelInt, ExecutionError> {
        match self {
            Self::Version(version) => Ok((part(version) as i64).into()),
            Self::Quantity(_) => Err(ExecutionError::function_error(
                "major",
                "a quantity has no parts",
            )),
        }
    }
}

impl Val for Measure {
    fn get_type(&self) -> &Type {
        &MEASURE_TYPE
    }

    fn cel_type() -> &'static Type {
        &MEASURE_TYPE
    }

    fn equals(&self, other: &dyn Val) -> bool {
        let order = other
            .downcast_ref::<Self>()
            .and_then(|other| self.compare(other).ok());
        MISMATCH.set(MISMATCH.get() || order.is_none());
        order == Some(Ordering::Equal)
    }

    fn clone_as_boxed<'v>(&self) -> Box<dyn Val + 'v> {
        Box::new(self.clone())
    }

    fn as_any(&self) -> Option<&dyn Any> {
        Some(self)
    }
}

impl StaticVal for Measure {}

fn environment() -> Result<Env, DeclarationError> {
    let mut environment = Env::stdlib().with_optional_support(true);
    let env = &mut environment;
    env.set_options(
        RuntimeOptions::default()
            .with_max_iterations(MAX_ITERATIONS)
            .with_interrupt_check_frequency(1),
    );
    extensions::strings(env)?;
    extensions::bindings(env)?;
    extensions::sets(env)?;
    env.add_type(MEASURE_TYPE.to_owned())?;
    add_overload!(env, fn quantity: (CelString) -> Result<Measure>)?;
    add_overload!(env, fn is_quantity: (CelString) -> CelBool)?;
    add_overload!(env, fn version: (CelString) -> Result<Measure>, name = "semver")?;
    add_overload!(env, fn is_semver: (CelString) -> CelBool)?;
    add_member_overload!(env, fn compare_to: (Measure, Measure) -> Result<CelInt>)?;
    add_member_overload!(env, fn is_greater_than: (Measure, Measure) -> Result<CelBool>)?;
    add_member_overload!(env, fn is_less_than: (Measure, Measure) -> Result<CelBool>)?;
    add_member_overload!(env, fn major: (Measure) -> Result<CelInt>)?;
    add_member_overload!(env, fn minor: (Measure) -> Result<CelInt>)?;
    add_member_overload!(env, fn patch: (Measure) -> Result<CelInt>)?;
    Ok(environment)
}

fn quantity(text: &CelString<'_>) -> Result<Measure, ExecutionError> {
    let parsed = text.inner().parse().map(Measure::Quantity);
    parsed.map_err(|error| ExecutionError::function_error("quantity", error))
}

fn is_quantity(text: &CelString<'_>) -> CelBool {
    quantity(text).is_ok().into()
}

fn version(text: &CelString<'_>) -> Result<Measure, ExecutionError> {
    let parsed = text.inner().parse().map(Measure::Version);
    parsed.map_err(|error| ExecutionError::function_error("semver", error))
}

fn is_semver(text: &CelString<'_>) -> CelBool {
    version(text).is_ok().into()
}

fn compare_to(own: &Measure, other: &Measure) -> Result<CelInt, ExecutionError> {
    Ok((own.compare(other)? as i64).into())
}

fn is_greater_than(own: &Measure, other: &Measure) -> Result<CelBool, ExecutionError> {
    Ok(own.compare(other)?.is_gt().into())
}

fn is_less_than(own: &Measure, other: &Measure) -> Result<CelBool, ExecutionError> {
    Ok(own.compare(other)?.is_lt().into())
}

fn major(version: &Measure) -> Result<CelInt, ExecutionError> {
    version.version_part(|version| version.major)
}

fn minor(version: &Measure) -> Result<CelInt, ExecutionError> {
    version.version_part(|version| version.minor)
}

fn patch(version: &Measure) -> Result<CelInt, ExecutionError> {
    version.version_part(|version| version.patch)
}
