"""The pytest markers that follow from a test's fixtures. Other tests are marked with a decorator."""

# A test gets a marker if it uses one of these fixtures, directly or through another fixture.
MARKER_FIXTURES = {
    "slow": {"cluster", "models", "neural_extra"},
    "browser": {"browser"},
    "network": {"pretrained_models"},
}
