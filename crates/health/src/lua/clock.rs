//! All of `os` that a script gets: `time` and `date`, in UTC as in Argo CD's image.

use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{Span, Timestamp};
use mlua::{IntoLua, Lua, Table, Value};

use super::Libraries;

pub(super) fn library(lua: &Lua, libraries: Libraries) -> mlua::Result<Table> {
    let time = move |lua: &Lua, fields: Option<Table>| match fields {
        Some(fields) => time(lua, &fields, libraries),
        None => Ok(Timestamp::now().as_second()),
    };
    lua.create_table_from([
        ("time", lua.create_function(time)?),
        ("date", lua.create_function(date)?),
    ])
}

/// A field beyond its range carries over. A field that is a string of digits counts only with
/// open libraries, where Argo CD has gopher-lua's `os` and not its own.
fn time(lua: &Lua, fields: &Table, libraries: Libraries) -> mlua::Result<i64> {
    let field = |name, default: i64| -> mlua::Result<i64> {
        let value = fields.raw_get::<Value>(name)?;
        let number = match value.is_string() && libraries == Libraries::Few {
            true => None,
            false => lua.coerce_number(value)?,
        };
        Ok(number.map_or(default, |number| i64::from(number as i32)))
    };
    let months = field("year", -1)? * 12 + field("month", -1)? - 1;
    let hours = (field("day", -1)? - 1) * 24 + field("hour", 12)?;
    let seconds = (hours * 60 + field("min", 0)?) * 60 + field("sec", 0)?;
    let start = Span::new()
        .try_months(months)
        .and_then(|months| Date::ZERO.checked_add(months))
        .and_then(|month| TimeZone::UTC.to_timestamp(month.into()))
        .map_err(mlua::Error::external)?;
    Ok(start.as_second() + seconds)
}

fn date(lua: &Lua, (format, seconds): (Option<String>, Option<f64>)) -> mlua::Result<Value> {
    let moment = match seconds {
        Some(seconds) => Timestamp::from_second(seconds as i64).map_err(mlua::Error::external)?,
        None => Timestamp::now(),
    };
    let moment = TimeZone::UTC.to_datetime(moment);
    let format = format.as_deref().unwrap_or("%c").trim_start_matches('!');
    if !format.starts_with("*t") {
        return strftime(format, moment).into_lua(lua);
    }
    let fields = lua.create_table_from([
        ("year", moment.year()),
        ("month", moment.month().into()),
        ("day", moment.day().into()),
        ("hour", moment.hour().into()),
        ("min", moment.minute().into()),
        ("sec", moment.second().into()),
        ("wday", moment.weekday().to_sunday_one_offset().into()),
        ("yday", 0),
    ])?;
    fields.raw_set("isdst", false)?;
    fields.into_lua(lua)
}

/// The directives that gopher-lua knows, as it prints them. Any other stands for itself.
fn strftime(format: &str, moment: DateTime) -> String {
    let mut text = String::new();
    let mut characters = format.chars();
    while let Some(character) = characters.next() {
        let Some(directive) = (character == '%').then(|| characters.next()).flatten() else {
            text.push(character);
            continue;
        };
        let format = match directive {
            'a' => "mon".into(),
            'c' => "%d %b %y %H:%M UTC".into(),
            'x' => "%H/%M/%S".into(),
            'X' => "%H:%M:%S".into(),
            'z' => "+0000".into(),
            'Z' => "UTC".into(),
            known if "%AbBdFHImMpPSwyY".contains(known) => format!("%{known}"),
            unknown => format!("%%{unknown}"),
        };
        text.push_str(&moment.strftime(&format).to_string());
    }
    text
}
