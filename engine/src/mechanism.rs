//! The registry: one list for each mechanism, from which settings, tests and benches all draw.

/// One design of a mechanism.
pub trait Variant {
    /// The value of the mechanism's setting.
    const NAME: &'static str;
    /// One line for `latchlab settings`.
    const SUMMARY: &'static str;
}

/// The choice among a mechanism's variants.
pub trait Choice: Copy + PartialEq + 'static {
    /// Every variant.
    const ALL: &'static [Self];
    /// The chosen variant's [`Variant::NAME`].
    fn name(self) -> &'static str;
    /// The chosen variant's [`Variant::SUMMARY`].
    fn summary(self) -> &'static str;
}

/// Lists a mechanism's variants, and makes their [`Choice`] and a macro that forwards to them.
///
/// Variants with no state of their own are unit structs, and the macro takes the choice:
/// `with_policy!(kind, policy => policy.when_reading())`. For variants with state,
/// `state Name(Argument)` also makes an enum that holds one, built by the variant's
/// `new(arena, argument)`, and the macro takes that. The leading `$` lets this macro define the
/// other.
macro_rules! mechanism {
    ($d:tt $(#[$doc:meta])* choice $choice:ident, forward $forward:ident { $($module:ident::$variant:ident,)+ }) => {
        $crate::mechanism::mechanism!(@choice $(#[$doc])* $choice { $($module::$variant,)+ });
        macro_rules! $forward {
            ($d choice:expr, $d chosen:ident => $d call:expr) => {
                match $d choice {$(
                    $choice::$variant => { let $d chosen = $module::$variant; $d call }
                )+}
            };
        }
    };
    ($d:tt $(#[$doc:meta])* choice $choice:ident, state $state:ident($argument:ty), forward $forward:ident {
        $($module:ident::$variant:ident,)+
    }) => {
        $crate::mechanism::mechanism!(@choice $(#[$doc])* $choice { $($module::$variant,)+ });
        /// The chosen variant, with its shared state.
        #[allow(clippy::enum_variant_names, clippy::large_enum_variant)]
        pub enum $state { $($variant($module::$variant),)+ }
        impl $state {
            pub fn new(choice: $choice, arena: &mut latchlab_cpu::Arena, argument: $argument) -> Self {
                match choice { $($choice::$variant => Self::$variant($module::$variant::new(arena, argument)),)+ }
            }
        }
        macro_rules! $forward {
            ($d state:expr, $d chosen:ident => $d call:expr) => {
                match $d state { $($state::$variant($d chosen) => $d call,)+ }
            };
        }
    };
    (@choice $(#[$doc:meta])* $choice:ident { $($module:ident::$variant:ident,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[allow(missing_docs, clippy::enum_variant_names)]
        pub enum $choice { $($variant,)+ }
        impl $crate::mechanism::Choice for $choice {
            const ALL: &'static [Self] = &[$(Self::$variant,)+];
            fn name(self) -> &'static str {
                match self { $(Self::$variant => <$module::$variant as $crate::mechanism::Variant>::NAME,)+ }
            }
            fn summary(self) -> &'static str {
                match self { $(Self::$variant => <$module::$variant as $crate::mechanism::Variant>::SUMMARY,)+ }
            }
        }
    };
}
pub(crate) use mechanism;
