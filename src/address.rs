//! Telling values apart by where they are in memory, which is quicker than comparing their names.

pub type Address = usize;

pub fn address<T>(value: &T) -> Address {
    std::ptr::from_ref(value).addr()
}
