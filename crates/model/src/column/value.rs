//! The types that a column can hold.

use std::fmt::Debug;

use crate::{NO_FILE, NULL};

pub trait Value: Copy + PartialEq {
    /// Its form in a list, where a reserved number stands for unknown.
    type Plain: Copy + Debug + Into<i64>;
    /// That number, if it can be unknown.
    const UNKNOWN: Option<i64>;

    fn to_plain(self) -> Self::Plain;
    fn from_plain(plain: Self::Plain) -> Self;
    fn narrow(number: i64) -> Self::Plain;
}

macro_rules! values {
    ($($plain:ty, unknown as $unknown:expr;)*) => {$(
        impl Value for $plain {
            type Plain = Self;
            const UNKNOWN: Option<i64> = None;

            fn to_plain(self) -> Self {
                self
            }

            fn from_plain(plain: Self) -> Self {
                plain
            }

            fn narrow(number: i64) -> Self {
                number as Self
            }
        }

        impl Value for Option<$plain> {
            type Plain = $plain;
            const UNKNOWN: Option<i64> = Some($unknown as i64);

            #[inline]
            fn to_plain(self) -> $plain {
                self.unwrap_or($unknown)
            }

            #[inline]
            fn from_plain(plain: $plain) -> Self {
                (plain != $unknown).then_some(plain)
            }

            fn narrow(number: i64) -> $plain {
                number as $plain
            }
        }
    )*};
}

values! {
    u32, unknown as NO_FILE;
    i64, unknown as NULL;
}
