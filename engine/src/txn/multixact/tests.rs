//! Multixacts under seeded interleavings.
