import json
import re

import pytest

from keryx.learning.dataset_masks import masked

# Put together here, so that no scanner takes this file for a leak.
JWT = ".".join(["eyJhbGciOiJIUzI1NiJ9", "eyJzdWIiOiIxMjMifQ", "c2lnbmF0dXJl"])
PEM = "\n".join(
    ["-----BEGIN RSA PRIVATE" + " KEY-----", "MIIB/x+1", "-----END RSA PRIVATE KEY-----"]
)


@pytest.mark.parametrize(
    ("detail", "mask"),
    [
        ("ada.o'neil+shop@mail.example.org", "[email 1]"),
        ("4111 1111 1111 1111", "[card 1]"),
        ("378282246310005", "[card 1]"),
        ("DE89 3704 0044 0532 0130 00", "[iban 1]"),
        ("078-05-1120", "[id number 1]"),
        ("+44 20 7946 0958", "[phone 1]"),
        ("(415) 555-0132", "[phone 1]"),
        ("415-555-0132", "[phone 1]"),
        ("203.0.113.7", "[ip 1]"),
        ("AKIA" + "IOSFODNN7EXAMPLE", "[redacted]"),
        ("sk-" + "a1" * 12, "sk-[redacted]"),
        (JWT, "[redacted]"),
        (PEM, "[redacted]"),
    ],
)
def test_a_detail_is_masked_in_prose_and_in_json(detail, mask):
    forms = ["It is {}.", "{}", "a\n{}\nb"]
    assert masked([f.format(detail) for f in forms], ()) == [f.format(mask) for f in forms]
    [text] = masked([json.dumps({"note": f"a\n{detail}\nb"})], ())
    assert json.loads(text) == {"note": f"a\n{mask}\nb"}


@pytest.mark.parametrize(
    "text",
    [
        "1234 * 5678 = 7006652, and 1/3 is 0.4111111111111111",
        "4111111111111112 is no card; (2)+123456789012 and 5+123456789012 are sums",
        "On 2026-03-01 at 10:30, version 1.2.3.4.5 cost $1,250.00",
        'The secret is patience. {"name": "calculator", "max_tokens": "1000"}',
    ],
)
def test_ordinary_text_is_left_alone(text):
    assert masked([text], ()) == [text]


def test_what_a_field_gives_away_is_masked_throughout_the_run():
    record = {"first_name": "Mia", "zipCode": "78750", "password": "correct horse"}
    rows = ["Hello Mia, of Miami, 78750", json.dumps(record), "Use correct horse"]
    assert masked(rows, ())[::2] == ["Hello [name 1], of Miami, [address 1]", "Use [redacted]"]
    assert masked(['Dr Li, {"last_name": "Li"}'], ()) == ['Dr [name 1], {"last_name": "[name 1]"}']
    assert masked(["my password is hunter22."], ()) == ["my password is [redacted]."]


@pytest.mark.parametrize(
    ("field", "value", "mask"),
    [
        ("first_name", "Zoë", '"[name 1]"'),
        ("password", 'a"b\\c d', '"[redacted]"'),
        ("access_token", "x" * 900, '"[redacted]"'),
        ("account_number", 55012345, "[id number 1]"),
        ("phone", ["020 7946 0958"], '["[phone 1]"]'),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_field_of_a_tools_result_is_masked_however_json_writes_it(field, value, mask):
    assert masked([json.dumps({field: value})], ()) == [f'{{"{field}": {mask}}}']


def test_escapes_quotes_and_a_parameters_name_hide_nothing():
    assert masked([json.dumps(['op"en sésame'])], ['op"en sésame']) == ['["[redacted]"]']
    assert masked([r'{"token": "ab\/cd"}', "ab/cd"], ()) == [
        '{"token": "[redacted]"}',
        "[redacted]",
    ]
    assert masked(['my password is "hunter22"'], ()) == ['my password is "[redacted]"']
    tool = {"properties": {"id": {"enum": ["a@example.org"]}}}
    assert masked([tool], ()) == [{"properties": {"id": {"enum": ["[email 1]"]}}}]


def test_different_values_stay_different_and_arguments_stay_objects():
    call = {"arguments": {"to": ["b@example.org"], "card": 4111111111111111, "id": "a@example.org"}}
    assert masked(["From a@example.org to b@example.org", call], ()) == [
        "From [email 1] to [email 2]",
        {"arguments": {"to": ["[email 2]"], "card": "[card 1]", "id": "[email 1]"}},
    ]


def test_credentials_and_own_patterns_are_masked_also_inside_words():
    rows = ["GET /?q=%20opensesame&lang=en for xCUST-81"]
    assert masked(rows, ["opensesame", "en"], [re.compile(r"CUST-\d+")]) == [
        "GET /?q=%20[redacted]&lang=en for x[masked 1]"
    ]
