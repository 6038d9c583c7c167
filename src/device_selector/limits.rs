//! What a selector may be, decided before it runs. The `cel` crate has no cost model of its own.

use cel::{
    IdedExpr,
    common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, operators},
};

use super::{Failure, library, wrong};
use crate::model::Text;

/// Kubernetes' own limit.
const MAX_BYTES: usize = 10 * 1024;
const MAX_DEPTH: usize = 48;
pub const MAX_ITERATIONS: u64 = 2000;
/// Each call compiles its pattern anew.
const MAX_PATTERNS: usize = 8;
const MAX_PATTERN_BYTES: usize = 256;
const MAX_COMPILED_PATTERN_BYTES: usize = 1 << 20;
/// For a call that compares each part of one argument with each part of another.
const MAX_COMPARISONS: u64 = 1 << 20;
const DEVICE_FIELDS: [&str; 4] = [
    "driver",
    "attributes",
    "capacity",
    "allowMultipleAllocations",
];
/// These look like variables, and begin the names of functions.
const LIBRARIES: [&str; 2] = ["sets", "optional"];
/// Sizes are about bytes. Nothing in a device that is copied is larger than a string attribute.
const ATTRIBUTE_SIZE: u64 = 64;
const MAX_VALUE_SIZE: u64 = 1 << 18;

pub fn check_text(expression: &str) -> Result<(), Failure> {
    if expression.len() > MAX_BYTES {
        return Err(wrong(format_args!("it is over {MAX_BYTES} bytes")));
    }
    Ok(())
}

pub fn check_program(expression: &IdedExpr) -> Result<(), Failure> {
    let mut walk = Walk {
        variables: vec![("device", ATTRIBUTE_SIZE)],
        depth: 0,
        patterns: 0,
    };
    walk.size(expression).map(drop)
}

struct Walk<'a> {
    /// Those in scope, each with its largest size.
    variables: Vec<(&'a str, u64)>,
    depth: usize,
    patterns: usize,
}

impl<'a> Walk<'a> {
    /// The largest that the expression's value could be.
    fn size(&mut self, expression: &'a IdedExpr) -> Result<u64, Failure> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(Failure::TooCostly("is nested too deeply"));
        }
        let size = match &expression.expr {
            Expr::Literal(LiteralValue::String(text)) => text.inner().len() as u64,
            Expr::Literal(LiteralValue::Bytes(_)) | Expr::Struct(_) | Expr::Unspecified => {
                return Err(Failure::Unsupported("bytes or a message".into()));
            }
            Expr::Literal(_) => 1,
            Expr::Ident(name) => self.size_of_variable(name)?,
            Expr::Select(select) => match &select.operand.expr {
                Expr::Ident(name)
                    if name == "device" && !DEVICE_FIELDS.contains(&&*select.field) =>
                {
                    return Err(wrong(format_args!(
                        "a device has no field {}",
                        select.field
                    )));
                }
                _ => self.size(&select.operand)?,
            },
            Expr::List(list) => self
                .sizes(&list.elements)?
                .iter()
                .map(|size| size + 1)
                .sum(),
            Expr::Map(map) => {
                let parts = map.entries.iter().flat_map(|entry| match &entry.expr {
                    EntryExpr::MapEntry(entry) => vec![&entry.key, &entry.value],
                    EntryExpr::StructField(field) => vec![&field.value],
                });
                self.sizes(parts)?.iter().map(|size| size + 1).sum()
            }
            Expr::Call(call) => self.size_of_call(call)?,
            Expr::Comprehension(comprehension) => self.size_of_loop(comprehension)?,
        };
        self.depth -= 1;
        if size > MAX_VALUE_SIZE {
            return Err(Failure::TooCostly("could build too large a value"));
        }
        Ok(size)
    }

    fn sizes(
        &mut self,
        expressions: impl IntoIterator<Item = &'a IdedExpr>,
    ) -> Result<Vec<u64>, Failure> {
        expressions
            .into_iter()
            .map(|expression| self.size(expression))
            .collect()
    }

    fn size_of_variable(&self, name: &str) -> Result<u64, Failure> {
        match self.variables.iter().rfind(|(known, _)| *known == name) {
            Some((_, size)) => Ok(*size),
            None if LIBRARIES.contains(&name) => Ok(1),
            None => Err(wrong(format_args!("there is no variable {name}"))),
        }
    }

    /// A call cannot be interrupted, so its pattern has to be known, and cheap.
    fn check_pattern(&mut self, pattern: Option<&IdedExpr>) -> Result<(), Failure> {
        self.patterns += 1;
        if self.patterns > MAX_PATTERNS {
            return Err(Failure::TooCostly("has too many patterns"));
        }
        let Some(Expr::Literal(LiteralValue::String(pattern))) =
            pattern.map(|pattern| &pattern.expr)
        else {
            return Err(Failure::Unsupported("a pattern that is computed".into()));
        };
        let compile = |pattern| {
            regex::RegexBuilder::new(pattern)
                .size_limit(MAX_COMPILED_PATTERN_BYTES)
                .build()
        };
        // Go's patterns differ a little, so one that fails here may be valid.
        if pattern.inner().len() > MAX_PATTERN_BYTES || compile(pattern.inner()).is_err() {
            return Err(Failure::Unsupported(
                "a pattern of this length or form".into(),
            ));
        }
        Ok(())
    }

    fn size_of_call(&mut self, call: &'a CallExpr) -> Result<u64, Failure> {
        let name = &*call.func_name;
        let is_operator = !name.starts_with(char::is_alphabetic);
        if !is_operator && !library::has_function(name, call.args.len()) {
            return Err(Failure::Unsupported(Text::new(format!("{name}()"))));
        }
        let sizes = self.sizes(call.target.as_deref().into_iter().chain(&call.args))?;
        let product = sizes
            .iter()
            .fold(1, |product, size| (*size).max(1).saturating_mul(product));
        let is_pairwise = matches!(
            name,
            "matches" | "contains" | "intersects" | "equivalent" | "indexOf" | "lastIndexOf"
        );
        if is_pairwise && product > MAX_COMPARISONS {
            return Err(Failure::TooCostly("could make too many comparisons"));
        }
        if name == "matches" {
            self.check_pattern(call.args.last())?;
        }
        Ok(match name {
            operators::LOGICAL_AND
            | operators::LOGICAL_OR
            | operators::EQUALS
            | operators::NOT_EQUALS
            | operators::IN => 1,
            "replace" | "join" => sizes
                .iter()
                .fold(1, |product, size| (size + 1).saturating_mul(product)),
            "split" => 2 * sizes.iter().sum::<u64>() + 1,
            "string" => sizes.iter().sum::<u64>() + ATTRIBUTE_SIZE,
            _ => sizes.iter().sum(),
        })
    }

    /// Every macro is one of these, `cel.bind` included.
    fn size_of_loop(&mut self, parts: &'a ComprehensionExpr) -> Result<u64, Failure> {
        let range = self.size(&parts.iter_range)?;
        let start = self.size(&parts.accu_init)?;
        let outer = self.variables.len();
        self.variables
            .extend([(&*parts.accu_var, 0), (&*parts.iter_var, range)]);
        self.size(&parts.loop_cond)?;
        let step = self.size(&parts.loop_step)?;
        self.variables.truncate(outer);
        self.variables
            .push((&parts.accu_var, start + range.min(MAX_ITERATIONS) * step));
        let result = self.size(&parts.result);
        self.variables.truncate(outer);
        result
    }
}
