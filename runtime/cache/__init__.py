"""The cache of compiled models. docs/internals/runtime.md says how its parts fit."""
