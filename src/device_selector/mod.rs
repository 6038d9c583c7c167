//! The CEL expressions by which classes and claims choose devices.
//!
//! Callers write them, so their size, depth and work are bounded. Each is compiled once, and run once for each device.

mod library;
mod limits;
mod variable;

use std::{
    sync::{Arc, LazyLock, Mutex, PoisonError},
    time::Duration,
};

use cel::{Context, Deadline, ExecutionError, Program, Value};
use foldhash::HashMap;
use internment::ArcIntern;
use quick_cache::sync::Cache;

use crate::{
    model::{Text, devices::Description},
    printable::excerpt,
};

const MAX_COMPILED: usize = 64;
/// For each selector. Past this it forgets all, and with them the devices that no longer exist.
const MAX_REMEMBERED: usize = 100_000;
const MAX_TIME_FOR_ONE_DEVICE: Duration = Duration::from_secs(1);
/// The parser and the interpreter both recurse. Only the pages that they touch cost memory.
const STACK_BYTES: usize = 256 << 20;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    /// Kubernetes would fail on it too.
    #[error("{0}")]
    Wrong(Text),
    /// Kubernetes may well have an answer.
    #[error("it uses {0}, which nodeinfo lacks")]
    Unsupported(Text),
    #[error("it {0}")]
    TooCostly(&'static str),
}

#[derive(Debug)]
pub struct Selector {
    program: Program,
    outcomes: Mutex<HashMap<ArcIntern<Description>, Result<bool, Failure>>>,
}

pub fn compile(expression: &Text) -> Result<Arc<Selector>, Failure> {
    static COMPILED: LazyLock<Cache<Text, Arc<Selector>>> =
        LazyLock::new(|| Cache::new(MAX_COMPILED));
    COMPILED.get_or_insert_with(expression, || {
        limits::check_text(expression)?;
        // A program that is refused is also dropped on the large stack.
        stacker::grow(STACK_BYTES, || {
            let program = library::ENVIRONMENT.compile(expression).map_err(|errors| {
                let first = errors
                    .errors
                    .first()
                    .map(|error| format!("column {}: {}", error.pos.1, error.msg));
                wrong(first.unwrap_or_default())
            })?;
            limits::check_program(program.expression())?;
            Ok(Arc::new(Selector {
                program,
                outcomes: Mutex::default(),
            }))
        })
    })
}

fn wrong(message: impl ToString) -> Failure {
    Failure::Wrong(Text::new(excerpt(&message.to_string(), 120)))
}

impl Selector {
    /// What [`Self::matches`] would say, if that is known without running anything.
    pub fn remembered(&self, device: &ArcIntern<Description>) -> Option<Result<bool, Failure>> {
        self.outcomes
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .get(device)
            .cloned()
    }

    pub fn matches(&self, device: &ArcIntern<Description>) -> Result<bool, Failure> {
        self.remembered(device).unwrap_or_else(|| {
            let outcome = stacker::grow(STACK_BYTES, || self.run(device));
            let mut outcomes = self.outcomes.lock().unwrap_or_else(PoisonError::into_inner);
            if outcomes.len() >= MAX_REMEMBERED {
                outcomes.clear();
            }
            // Running out of time may have been the machine's fault.
            if !matches!(outcome, Err(Failure::TooCostly(_))) {
                outcomes.insert(device.clone(), outcome.clone());
            }
            outcome
        })
    }

    fn run(&self, device: &Description) -> Result<bool, Failure> {
        let deadline = Deadline::after(MAX_TIME_FOR_ONE_DEVICE);
        let mut context = Context::with_env(library::ENVIRONMENT.clone());
        context.set_interrupt(&deadline);
        context.add_variable_as_val("device", variable::device(device));
        let outcome = self.program.execute(&context);
        if library::take_mismatch() {
            return Err(wrong(
                "it compares a version or a quantity with another type",
            ));
        }
        match outcome {
            Ok(Value::Bool(matches)) => Ok(matches),
            Ok(_) => Err(wrong("its result is neither true nor false")),
            Err(ExecutionError::Interrupted | ExecutionError::IterationBudgetExceeded { .. }) => {
                Err(Failure::TooCostly("loops for too long"))
            }
            // Kubernetes has these for lists too.
            Err(ExecutionError::NoSuchOverload(error))
                if ["indexOf", "lastIndexOf"].contains(&error.function()) =>
            {
                Err(Failure::Unsupported(error.function().into()))
            }
            Err(error) => Err(wrong(error)),
        }
    }
}

#[cfg(test)]
mod tests;
