"""The loaders and the collator, with plain batches unless a test names a model or an attention."""

import maskmill.loader


def _plain(name):
    def make(*given, **options):
        form = {} if {"model_config", "attention"} & set(options) else {"attention": "own"}
        return getattr(maskmill.loader, name)(*given, **form, **options)

    return make


Loader, MixtureLoader, Collator = map(_plain, ("Loader", "MixtureLoader", "Collator"))
