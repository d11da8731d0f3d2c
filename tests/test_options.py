"""An option is declared once, and these are the places that must follow."""

from dataclasses import fields
from inspect import signature

import streampca
from streampca._options import OPTIONS, STORED


def test_fit_takes_every_option_with_its_default():
    parameters = signature(streampca.fit).parameters
    assert {name: parameters[name].default for name in OPTIONS} == {
        name: option.default for name, option in OPTIONS.items()
    }


def test_a_model_has_a_field_for_every_stored_option():
    assert STORED.keys() <= {field.name for field in fields(streampca.Model)}
