//! What the table of kinds expands to.

/// A row is `Kind(apiVersion, plural, scope): slim type`, and for an optional kind `=> model type`. The slim type of an
/// optional kind has a field `metadata` and a method `to_model`.
macro_rules! kinds {
    (
        required { $($required:ident $required_at:tt: $required_slim:ty,)* }
        optional { $($optional:ident $optional_at:tt: $slim:ty => $model:ty,)* }
    ) => {
        $crate::kinds::declare::every_kind! {
            $($required $required_at: $required_slim,)*
            $($optional $optional_at: $slim,)*
        }

        impl Kind {
            pub const REQUIRED: [Self; [$(Self::$required),*].len()] = [$(Self::$required),*];
        }

        /// What is kept of an object of an optional kind.
        #[derive(Clone, Debug, PartialEq)]
        pub enum Content {
            $($optional(Arc<$model>),)*
        }

        $(impl OptionalModel for $model {
            const KIND: Kind = Kind::$optional;

            fn from_content(content: &Content) -> Option<&Self> {
                match content {
                    Content::$optional(model) => Some(model),
                    _ => None,
                }
            }

            fn into_content(self) -> Content {
                Content::$optional(Arc::new(self))
            }
        })*

        impl Slim {
            pub fn to_object(&self, conversion: &k8s::Conversion) -> Result<Object, k8s::FieldError> {
                if self.name().is_empty() {
                    return Err(k8s::FieldError::new("metadata.name", "is missing"));
                }
                Ok(match self {
                    Self::Node(node) => node.to_model()?.into(),
                    Self::Pod(pod) => pod.to_model(conversion)?.into(),
                    $(Self::$optional(slim) => {
                        slim.to_model()?.into_object(&slim.metadata.namespace, self.name())
                    })*
                })
            }
        }
    };
}

/// The part that is the same for required and optional kinds.
macro_rules! every_kind {
    ($($kind:ident($api_version:literal, $plural:literal, $scope:ident): $slim:ty,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind {
            $($kind,)*
        }

        impl Kind {
            pub const ALL: [Self; [$(Self::$kind),*].len()] = [$(Self::$kind),*];

            pub fn declaration(self) -> Declaration {
                match self {
                    $(Self::$kind => Declaration {
                        name: stringify!($kind),
                        api_version: $api_version,
                        plural: $plural,
                        scope: Scope::$scope,
                    },)*
                }
            }
        }

        /// An object as it was decoded, before it is reduced to an [`Object`].
        pub enum Slim {
            $($kind(Box<$slim>),)*
        }

        impl Slim {
            fn decode(kind: Kind, encoding: k8s::Encoding, bytes: &[u8]) -> Result<Self, k8s::DecodeError> {
                Ok(match kind {
                    $(Kind::$kind => Self::$kind(Box::new(encoding.decode(bytes)?)),)*
                })
            }

            fn deserialize<'de, D: serde::Deserializer<'de>>(kind: Kind, input: D) -> Result<Self, D::Error> {
                match kind {
                    $(Kind::$kind => serde::Deserialize::deserialize(input).map(Self::$kind),)*
                }
            }

            pub fn kind(&self) -> Kind {
                match self {
                    $(Self::$kind(_) => Kind::$kind,)*
                }
            }

            pub fn name(&self) -> &str {
                match self {
                    $(Self::$kind(slim) => &slim.metadata.name,)*
                }
            }

            fn resource_version(&self) -> &str {
                match self {
                    $(Self::$kind(slim) => &slim.metadata.resource_version,)*
                }
            }
        }
    };
}

pub(super) use {every_kind, kinds};
