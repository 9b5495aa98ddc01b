//! A protobuf message without a schema, so that a test checks field numbers for itself.

/// Argo CD's messages have only these two wire types.
#[derive(Clone, Debug, PartialEq, Eq)]
enum Value {
    Number(u64),
    Bytes(Vec<u8>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fields(Vec<(u64, Value)>);

impl Fields {
    /// Stops at anything malformed.
    pub fn parse(mut bytes: &[u8]) -> Self {
        let field = || {
            let (key, number) = (read_number(&mut bytes)?, read_number(&mut bytes)?);
            let value = match key & 7 {
                0 => Value::Number(number),
                2 => Value::Bytes(bytes.split_off(..number as usize)?.to_vec()),
                _ => return None,
            };
            Some((key >> 3, value))
        };
        Self(std::iter::from_fn(field).collect())
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let encode = |(field, value): &(u64, Value)| match value {
            Value::Number(number) => [write_number(field << 3), write_number(*number)].concat(),
            Value::Bytes(bytes) => [
                write_number(field << 3 | 2),
                write_number(bytes.len() as u64),
                bytes.clone(),
            ]
            .concat(),
        };
        self.0.iter().flat_map(encode).collect()
    }

    /// `None` unless the field is present as a number or switch.
    pub fn number(&self, field: u64) -> Option<u64> {
        self.0.iter().find_map(|entry| match entry {
            (found, Value::Number(number)) if *found == field => Some(*number),
            _ => None,
        })
    }

    /// Each occurrence as a text or message.
    pub fn all(&self, field: u64) -> impl Iterator<Item = &[u8]> {
        self.0.iter().filter_map(move |entry| match entry {
            (found, Value::Bytes(bytes)) if *found == field => Some(&bytes[..]),
            _ => None,
        })
    }

    pub fn text(&self, field: u64) -> String {
        String::from_utf8_lossy(self.all(field).next().unwrap_or_default()).into_owned()
    }

    pub fn message(&self, field: u64) -> Self {
        Self::parse(self.all(field).next().unwrap_or_default())
    }

    /// Replaces the field by a text, or by the bytes of a message.
    pub fn with(mut self, field: u64, bytes: impl Into<Vec<u8>>) -> Self {
        self.0.retain(|(found, _)| *found != field);
        self.0.push((field, Value::Bytes(bytes.into())));
        self
    }
}

fn read_number(bytes: &mut &[u8]) -> Option<u64> {
    let digits = bytes.split_off(..=bytes.iter().position(|byte| *byte < 0x80)?)?;
    Some((digits.iter().rev()).fold(0, |number, digit| number << 7 | u64::from(digit & 0x7f)))
}

fn write_number(mut number: u64) -> Vec<u8> {
    let mut digits = Vec::new();
    while number >= 0x80 {
        digits.push(number as u8 | 0x80);
        number >>= 7;
    }
    digits.push(number as u8);
    digits
}
