//! The configuration file. Its values become the flags' defaults, so flags and the environment win over it.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use crate::printable::quoted;
use anyhow::{Context, Result, anyhow, bail};
use clap::{Arg, ArgAction, ArgMatches, Command};
use serde_json::Value;

pub fn parse(command: Command) -> Result<ArgMatches> {
    let matches = command.clone().get_matches();
    let Some(path) = matches.get_one::<PathBuf>("config") else {
        return Ok(matches);
    };
    let with_file = || {
        let command = read(path)?
            .into_iter()
            .try_fold(command, |command, (key, value)| {
                set_default(command, &key, value)
            })?;
        // The command line was good by itself, so whatever is wrong now is in the file.
        command.try_get_matches().map_err(|error| {
            let message = error.to_string();
            anyhow!(
                "{}",
                message
                    .lines()
                    .next()
                    .unwrap_or_default()
                    .trim_start_matches("error: ")
            )
        })
    };
    with_file().with_context(|| format!("cannot use {}", path.display()))
}

fn read(path: &Path) -> Result<BTreeMap<String, Value>> {
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    let settings: Option<_> =
        serde_saphyr::from_reader_with_options(std::fs::File::open(path)?, options)?;
    Ok(settings.unwrap_or_default())
}

/// A setting is a flag that has an environment variable. One file may hold those of several commands.
fn set_default(command: Command, key: &str, value: Value) -> Result<Command> {
    let name = key.replace('_', "-");
    let settings = || {
        command
            .get_subcommands()
            .flat_map(Command::get_arguments)
            .filter(|arg| arg.get_env().is_some())
    };
    let is_it = |arg: &Arg| arg.get_env().is_some() && arg.get_long() == Some(&name);
    let Some(setting) = settings().find(|arg| is_it(arg)) else {
        let near = settings()
            .filter_map(Arg::get_long)
            .find(|known| strsim::osa_distance(known, &name) <= 2);
        bail!(
            "unknown key {}{}",
            quoted(key),
            near.map(|known| format!("; did you mean {known}?"))
                .unwrap_or_default()
        );
    };
    let text = |value| match value {
        Value::String(text) => Ok(text),
        Value::Bool(_) | Value::Number(_) => Ok(value.to_string()),
        _ => Err(anyhow!("{key} takes a single value")),
    };
    let values: Vec<String> = match value {
        Value::Null => return Ok(command),
        Value::Array(values) if matches!(setting.get_action(), ArgAction::Append) => {
            values.into_iter().map(text).collect::<Result<_>>()?
        }
        value => vec![text(value)?],
    };
    let set = |arg: Arg| {
        if is_it(&arg) {
            arg.default_values(values.clone())
        } else {
            arg
        }
    };
    Ok(command.mut_subcommands(|subcommand| subcommand.mut_args(set)))
}
