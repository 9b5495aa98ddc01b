//! Running one health script, in a Lua state of its own and within limits.
//!
//! Scripts are written for gopher-lua, which is Lua 5.1 with `goto`. They run here on Lua 5.2;
//! [`dialect`] and `prelude.lua` make up the difference.

mod clock;
mod dialect;
mod patterns;
#[cfg(test)]
mod tests;

use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant};

use mlua::chunk::ChunkMode;
use mlua::{HookTriggers, Lua, LuaOptions, LuaString, MultiValue, StdLib, Table, VmState};
use serde_json::Value;
use tiphys_argocd::{Health, HealthStatus};

const TIME_LIMIT: Duration = Duration::from_secs(1);
/// The largest object that etcd stores takes about a quarter of this as Lua tables.
const MEMORY_LIMIT_MIB: usize = 64;
const MAX_MESSAGE_BYTES: usize = 64 << 10;
/// Ordinary scripts end before the first look at the clock, so a stalled process does not fail them.
const INSTRUCTIONS_BETWEEN_CHECKS: u32 = 10_000;

/// Fields that are most of an object's bytes. A script that does not name one is not given it.
const BULKY_FIELDS: [&str; 2] = ["managedFields", "openAPIV3Schema"];

static PRELUDE: LazyLock<Result<Vec<u8>, ScriptError>> =
    LazyLock::new(|| compile("=prelude", include_str!("prelude.lua"), true));

/// The setting `useOpenLibs`. Neither choice reaches files, programs or the environment.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Libraries {
    /// The base and table libraries, and `require("os")` for the time.
    Few,
    /// Those, and `string`, `math` and `os`.
    Open,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ScriptError {
    #[error("{0}")]
    Failed(String),
    #[error("the health script ran for longer than {TIME_LIMIT:?}")]
    OutOfTime,
    #[error("the health script used more than {MEMORY_LIMIT_MIB} MiB of memory")]
    OutOfMemory,
    #[error("expect table output from Lua script, not {0}")]
    NotATable(&'static str),
}

impl From<mlua::Error> for ScriptError {
    fn from(error: mlua::Error) -> Self {
        match error {
            mlua::Error::MemoryError(_) => Self::OutOfMemory,
            mlua::Error::CallbackError { cause, .. } => Self::from(mlua::Error::clone(&cause)),
            mlua::Error::RuntimeError(message) | mlua::Error::SyntaxError { message, .. } => {
                let message = message
                    .split("\nstack traceback:")
                    .next()
                    .unwrap_or_default();
                Self::Failed(bounded(message).into())
            }
            other => Self::Failed(other.to_string()),
        }
    }
}

pub(crate) struct Script {
    source: Box<str>,
    libraries: Libraries,
    bytecode: OnceLock<Result<Vec<u8>, ScriptError>>,
}

impl Script {
    pub fn new(source: &str, libraries: Libraries) -> Self {
        Self {
            source: source.into(),
            libraries,
            bytecode: OnceLock::new(),
        }
    }

    pub fn compiled(&self) -> Result<&Vec<u8>, ScriptError> {
        let bytecode = self
            .bytecode
            .get_or_init(|| compile("=<string>", &dialect::adapt(&self.source), false));
        bytecode.as_ref().map_err(Clone::clone)
    }

    pub fn run(&self, object: &Value) -> Result<Health, ScriptError> {
        let bytecode = self.compiled()?;
        let lua = state(self.libraries)?;
        let unwanted: Vec<_> = BULKY_FIELDS
            .into_iter()
            .filter(|field| !self.source.contains(field))
            .collect();
        lua.globals()
            .raw_set("obj", to_lua(&lua, object, &unwanted)?)?;

        let deadline = Instant::now() + TIME_LIMIT;
        let in_time = move || match Instant::now() < deadline {
            true => Ok(()),
            false => Err(mlua::Error::external(ScriptError::OutOfTime)),
        };
        let prelude = PRELUDE.as_ref().map_err(Clone::clone)?;
        let os = clock::library(&lua, self.libraries)?;
        let check_time = lua.create_function(move |_, ()| in_time())?;
        let rehearse = lua.create_function(
            move |_, (subject, pattern, every): (LuaString, LuaString, bool)| {
                match patterns::ends_in_time(
                    &subject.as_bytes(),
                    &pattern.as_bytes(),
                    every,
                    deadline,
                ) {
                    true => Ok(()),
                    false => Err(mlua::Error::external(ScriptError::OutOfTime)),
                }
            },
        )?;
        lua.load(prelude)
            .set_mode(ChunkMode::Binary)
            .call::<()>((os, check_time, rehearse))?;
        lua.set_hook(
            HookTriggers::new().every_nth_instruction(INSTRUCTIONS_BETWEEN_CHECKS),
            move |_, _| in_time().map(|()| VmState::Continue),
        )?;

        match lua
            .load(bytecode)
            .set_mode(ChunkMode::Binary)
            .call::<MultiValue>(())
        {
            Ok(mut results) => verdict(results.pop_back().unwrap_or_default()),
            Err(error) => Err(match error.into() {
                ScriptError::Failed(message) => {
                    ScriptError::Failed(dialect::reword(message, &self.source))
                }
                other => other,
            }),
        }
    }
}

fn state(libraries: Libraries) -> mlua::Result<Lua> {
    let libraries = match libraries {
        Libraries::Few => StdLib::TABLE,
        Libraries::Open => StdLib::TABLE | StdLib::STRING | StdLib::MATH,
    };
    let lua = Lua::new_with(libraries, LuaOptions::new())?;
    lua.set_memory_limit(MEMORY_LIMIT_MIB << 20)?;
    Ok(lua)
}

/// Stripped code has no line numbers, so an error that passes through it is not blamed on it.
fn compile(name: &str, source: &str, strip: bool) -> Result<Vec<u8>, ScriptError> {
    let lua = state(Libraries::Few)?;
    let chunk = lua.load(source).set_name(name).set_mode(ChunkMode::Text);
    Ok(chunk.into_function()?.dump(strip))
}

/// Null is nil, so a null item drops out of its list.
fn to_lua(lua: &Lua, value: &Value, unwanted: &[&str]) -> mlua::Result<mlua::Value> {
    Ok(match value {
        Value::Null => mlua::Nil,
        Value::Bool(flag) => mlua::Value::Boolean(*flag),
        Value::Number(number) => mlua::Value::Number(number.as_f64().unwrap_or(f64::NAN)),
        Value::String(text) => mlua::Value::String(lua.create_string(text)?),
        Value::Array(items) => {
            let table = lua.create_table_with_capacity(items.len(), 0)?;
            for item in items.iter().filter(|item| !item.is_null()) {
                table.raw_push(to_lua(lua, item, unwanted)?)?;
            }
            mlua::Value::Table(table)
        }
        Value::Object(fields) => {
            let table = lua.create_table_with_capacity(0, fields.len())?;
            for (key, field) in fields {
                if !unwanted.contains(&key.as_str()) {
                    table.raw_set(key.as_str(), to_lua(lua, field, unwanted)?)?;
                }
            }
            mlua::Value::Table(table)
        }
    })
}

/// Argo CD passes the result through JSON, and takes whatever does not fit there for no verdict:
/// nil, a list (as an empty table is), or a status or message that is not a string.
fn verdict(result: mlua::Value) -> Result<Health, ScriptError> {
    let table = match result {
        mlua::Value::Table(table) => table,
        mlua::Value::Nil => return Ok(Health::default()),
        mlua::Value::Integer(_) => return Err(ScriptError::NotATable("number")),
        other => return Err(ScriptError::NotATable(other.type_name())),
    };
    let is_list = table.raw_len() > 0 || table.is_empty();
    let (false, Some(status), Some(message)) =
        (is_list, field(&table, "status")?, field(&table, "message")?)
    else {
        return Ok(Health::default());
    };
    Ok(match HealthStatus::parse(&status) {
        Some(status) => Health::new(status, bounded(&message)),
        None => Health::new(
            HealthStatus::Unknown,
            "Lua returned an invalid health status",
        ),
    })
}

/// Empty if it is absent, `None` if it is no string. As in Go's JSON, the key's case is ignored.
fn field(table: &Table, name: &str) -> mlua::Result<Option<String>> {
    let mut value = table.raw_get::<mlua::Value>(name)?;
    if value.is_nil() {
        table.for_each(|key: mlua::Value, candidate| {
            if key
                .as_string()
                .is_some_and(|key| key.as_bytes().eq_ignore_ascii_case(name.as_bytes()))
            {
                value = candidate;
            }
            Ok(())
        })?;
    }
    Ok(match value {
        mlua::Value::Nil => Some(String::new()),
        mlua::Value::String(text) => Some(text.to_string_lossy()),
        _ => None,
    })
}

fn bounded(message: &str) -> &str {
    &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)]
}
