//! Reader for the Thrift binary protocol. Declared lengths and counts are never used to preallocate memory.

use super::Result;
use super::limits::LimitCounter;

/// Maximum nesting depth of a skipped field.
pub const MAX_SKIPPED_DEPTH: usize = 64;

const STOP: u8 = 0;
pub const BOOL: u8 = 2;
const BYTE: u8 = 3;
const DOUBLE: u8 = 4;
pub const I16: u8 = 6;
pub const I32: u8 = 8;
pub const I64: u8 = 10;
pub const STRING: u8 = 11;
pub const STRUCT: u8 = 12;
const MAP: u8 = 13;
const SET: u8 = 14;
pub const LIST: u8 = 15;
const UUID: u8 = 16;

pub struct Reader<'a> {
    remaining: &'a [u8],
    pub limits: LimitCounter,
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Reader { remaining: bytes, limits: LimitCounter::default() }
    }

    pub fn expect_end(&self) -> Result<()> {
        if self.remaining.is_empty() {
            Ok(())
        } else {
            Err(format!("{} trailing bytes after the Thrift list", self.remaining.len()))
        }
    }

    /// Reads a struct. `on_field` receives the number and type of each field and must read or skip its value.
    pub fn read_struct<T: Default>(
        &mut self,
        mut on_field: impl FnMut(&mut Self, &mut T, (i16, u8)) -> Result<()>,
    ) -> Result<T> {
        let mut value = T::default();
        loop {
            let [kind] = self.read_array::<1>()?;
            if kind == STOP {
                return Ok(value);
            }
            let number = i16::from_be_bytes(self.read_array()?);
            on_field(self, &mut value, (number, kind))?;
        }
    }

    /// Reads a list of structs.
    pub fn read_list<T>(&mut self, mut read_element: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let [kind] = self.read_array::<1>()?;
        if kind != STRUCT {
            return Err("expected a Thrift list of structs, in the binary protocol".into());
        }
        let mut list = Vec::new();
        for _ in 0..self.read_size()? {
            self.limits.count_item()?;
            list.push(read_element(self)?);
        }
        Ok(list)
    }

    /// Reads `N` bytes, such as a big-endian number.
    pub fn read_array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut array = [0; N];
        array.copy_from_slice(self.read_bytes(N)?);
        Ok(array)
    }

    pub fn read_binary(&mut self) -> Result<&'a [u8]> {
        let length = self.read_size()?;
        self.read_bytes(length)
    }

    pub fn read_string(&mut self) -> Result<String> {
        Ok(String::from_utf8_lossy(self.read_binary()?).into_owned())
    }

    pub fn skip_value(&mut self, kind: u8) -> Result<()> {
        self.skip_nested(kind, 0)
    }

    /// Every value occupies at least one byte, so the input length bounds the loop even if a count is wrong.
    fn skip_nested(&mut self, kind: u8, depth: usize) -> Result<()> {
        if depth > MAX_SKIPPED_DEPTH {
            return Err(format!("a Thrift field has more than {MAX_SKIPPED_DEPTH} levels of nesting"));
        }
        let length = match kind {
            BOOL | BYTE => 1,
            I16 => 2,
            I32 => 4,
            I64 | DOUBLE => 8,
            UUID => 16,
            STRING => self.read_size()?,
            STRUCT => return self.read_struct::<()>(|thrift, _, (_, kind)| thrift.skip_nested(kind, depth + 1)),
            MAP | SET | LIST => {
                let kinds = self.read_bytes(if kind == MAP { 2 } else { 1 })?;
                for _ in 0..self.read_size()? {
                    kinds.iter().try_for_each(|&kind| self.skip_nested(kind, depth + 1))?;
                }
                0
            }
            _ => return Err(format!("{kind} is not a Thrift type")),
        };
        self.read_bytes(length).map(|_| ())
    }

    fn read_size(&mut self) -> Result<usize> {
        usize::try_from(i32::from_be_bytes(self.read_array()?))
            .map_err(|_| "a Thrift length or count is negative".into())
    }

    fn read_bytes(&mut self, length: usize) -> Result<&'a [u8]> {
        let (bytes, remaining) = self.remaining.split_at_checked(length).ok_or("the Thrift list is truncated")?;
        self.remaining = remaining;
        Ok(bytes)
    }
}
