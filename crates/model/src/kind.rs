use serde::{Deserialize, Serialize};

use crate::Text;

/// What all events of one name and category have in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Kind {
    pub name: Text,
    pub cat: Text,
    /// Set for I/O calls only.
    pub io: Option<(Layer, Op)>,
}

impl Kind {
    pub fn layer(&self) -> Option<Layer> {
        self.io.map(|(layer, _)| layer)
    }

    pub fn op(&self) -> Option<Op> {
        self.io.map(|(_, op)| op)
    }

    /// Whether this is the tracer's own bookkeeping, such as `start` and `end`.
    pub fn is_lifecycle(&self) -> bool {
        &*self.cat == "dftracer"
    }
}

/// Declares an enum whose variants have a fixed spelling in tables.
#[macro_export]
macro_rules! named_enum {
    ($(#[$meta:meta])* pub enum $name:ident { $($(#[$doc:meta])* $variant:ident = $text:literal),+ $(,)? }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum $name { $($(#[$doc])* $variant),+ }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $text),+ }
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::Error;

            fn from_str(text: &str) -> $crate::Result<Self> {
                Self::ALL.iter().copied().find(|variant| variant.name() == text).ok_or_else(|| {
                    $crate::Error::Usage(format!("'{text}' is not one of {}", [$($text),+].join(", ")))
                })
            }
        }

        impl $crate::table::TextCell for $name {
            fn text(&self) -> &str {
                self.name()
            }

            fn of_text(text: &str) -> Option<Self> {
                text.parse().ok()
            }
        }

        impl $crate::serde::Serialize for $name {
            fn serialize<S: $crate::serde::Serializer>(&self, serializer: S) -> $crate::Result<S::Ok, S::Error> {
                serializer.serialize_str(self.name())
            }
        }

        impl<'de> $crate::serde::Deserialize<'de> for $name {
            fn deserialize<D: $crate::serde::Deserializer<'de>>(deserializer: D) -> $crate::Result<Self, D::Error> {
                <&str as $crate::serde::Deserialize>::deserialize(deserializer)?.parse().map_err($crate::serde::de::Error::custom)
            }
        }
    };
}

named_enum! {
    /// The library through which an I/O call was made.
    pub enum Layer {
        Posix = "posix",
        Stdio = "stdio",
        Mpiio = "mpiio",
        Hdf5 = "hdf5",
        Pnetcdf = "pnetcdf",
        Dfs = "dfs",
        Daos = "daos",
    }
}

impl Layer {
    /// Whether this layer's bytes are the job's own. The others are stacked on one of these and would count twice.
    pub fn counts_for_job(self) -> bool {
        matches!(self, Self::Posix | Self::Stdio | Self::Daos)
    }
}

named_enum! {
    /// What an I/O call does.
    pub enum Op {
        Read = "read",
        Write = "write",
        Open = "open",
        Close = "close",
        Seek = "seek",
        Stat = "stat",
        Sync = "sync",
        Meta = "meta",
    }
}

impl Op {
    pub fn moves_data(self) -> bool {
        matches!(self, Self::Read | Self::Write)
    }
}
