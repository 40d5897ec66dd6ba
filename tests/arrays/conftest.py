from hypothesis import settings

settings.register_profile("deep", max_examples=100)
