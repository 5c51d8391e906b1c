import json
import os
from pathlib import Path
from unittest.mock import Mock

import dateutil.parser
import pytest

from sla_planner.errors import InputError
from sla_planner.simulation.traffic import trace_files
from sla_planner.simulation.traffic.trace_files import Columns, read_trace

AZURE = "TIMESTAMP,ContextTokens,GeneratedTokens\n"
BURST = "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type\n"
CLEAN = AZURE + "2023-11-16 18:17:03.2500000,4808,10\n2023-11-16 18:17:04.7500000,96,1200\n"


def mooncake(*rows):
    keys = "timestamp", "input_length", "output_length"
    return "".join(json.dumps(dict(zip(keys, row, strict=True)) | {"hash_ids": [1, 2]}) + "\n" for row in rows)


@pytest.fixture
def read(tmp_path):
    def read(content, **columns):
        (path := tmp_path / "trace").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_trace(path, Columns(**columns))

    return read


def rows_of(file):
    trace = file.trace
    return list(zip(trace.arrival_s.tolist(), trace.input_tokens.tolist(), trace.output_tokens.tolist(), strict=True))


SAME_REQUESTS = {
    "Azure": CLEAN,
    "Azure 2024": AZURE + "2024-05-10 00:00:00+00:00,4808,10\n2024-05-10 02:00:01.500000+02:00,96,1200\n",
    "BurstGPT": BURST + "5,ChatGPT,4808,10,4818,API log\n6.5,GPT-4,96,1200,1296,Conversation log\n",
    "Mooncake": mooncake((1000, 4808, 10), (2500, 96, 1200)),
    "out of order": mooncake((2500, 96, 1200), (1000, 4808, 10)),
    "from Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "in a code page": (BURST + "5,Modèle,4808,10,,\n6.5,Modèle,96,1200,,\n").encode("cp1252"),
    "from an old Mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "a title and empty rows": "Requests,,\n,,\n" + CLEAN + ",,\n\n",
    "two files joined": CLEAN.replace(",10\n", ",10\n" + AZURE),
    "a retyped header": CLEAN.replace(AZURE, " Timestamp , context tokens, Generated_Tokens\n"),
    "American": AZURE + '11/16/2023 6:17:03.25 PM,"4,808",10\n11/16/2023 6:17:04.75 PM,96,"1,200"\n',
    "seven decimals": CLEAN.replace("2023-11-16", "16/11/2023"),
    "German": AZURE.replace(",", ";") + "16.11.2023 18:17:03,250;4.808;10\n16.11.2023 18:17:04,750;96;1.200\n",
    "German seconds": BURST.replace(",", ";") + "1.000;a;4808;10;;\n1.001,5;a;96;1200;;\n",
    "French": BURST.replace(",", ";") + "5,0;a;4\u202f808;10;;\n6,5;a;96;1\u202f200;;\n",
    "fixed decimals": BURST + "5.000,a,4808.000,10.000,,\n6.500,a,96.000,1200.000,,\n",
    "hours of one digit": AZURE + "2024-5-10 9:59:59 UTC,4808,10\n2024-5-10 10:00:00.5 UTC,96,1200\n",
    "a cell of several lines": BURST + '5,a,4808,10,,"Fix this:\n{""a"": 1}\n1,2"\n6.5,a,96,1200,,\n',
    "Unix seconds": mooncake((1_700_000_000, 4808, 10), (1_700_000_001.5, 96, 1200)),
    "Unix milliseconds": BURST + "1700000000000,a,4808,10,,\n1700000001500,a,96,1200,,\n",
    "a month's name": CLEAN.replace("2023-11-16", "6 Nov 2023"),
    "a total": CLEAN + "Total,4904,1210\n",
    "a row of units": CLEAN.replace(AZURE, AZURE + "UTC,tokens,tokens\n"),
    "the time's unit in that row": BURST + "(ms),,tokens,tokens,,\n5000,a,4808,10,,\n6500,a,96,1200,,\n",
    "a 13th that shows the day": AZURE + "12/02/2024 23:59:59,4808,10\n13/02/2024 00:00:00.5,96,1200\n",
    "a 13th that shows the month": AZURE + "2/12/24 11:59:59 PM,4808,10\n2/13/24 12:00:00.5 AM,96,1200\n",
    "dots, over midnight": AZURE + "01.02.2024 23:59:59,4808,10\n02.02.2024 00:00:00.5,96,1200\n",
    "the year first, over midnight": AZURE + "2024/02/01 23:59:59,4808,10\n2024/02/02 00:00:00.5,96,1200\n",
    "a zone of half an hour": AZURE + "2024-05-10T05:30:00+05:30,4808,10\n20240510T000001.5+00:00,96,1200\n",
    "either day first": AZURE + "01/02/2024 10:00:00.0,4808,10\n01/02/2024 10:00:01.5,96,1200\n",
}


@pytest.mark.parametrize("content", SAME_REQUESTS.values(), ids=SAME_REQUESTS)
def test_the_same_requests_however_they_were_saved(read, content):
    assert rows_of(read(content)) == [(0, 4808, 10), (1.5, 96, 1200)]


def test_sparse_times_need_no_seconds(read):
    rows = "".join(f"6 Nov 2023 23:{minute},7,8\n" for minute in range(30, 60))
    assert rows_of(read(AZURE + rows + "7 Nov 2023 00:00,7,8\n")) == [(60 * n, 7, 8) for n in range(31)]


def test_each_hour_is_parsed_once_however_many_requests_it_has(read, monkeypatch):
    monkeypatch.setattr(dateutil.parser, "parse", parse := Mock(wraps=dateutil.parser.parse))
    rows = "".join(f"11/16/2023 6:{second // 60:02}:{second % 60:02} PM,7,8\n" for second in range(3600))
    assert read(AZURE + rows).trace.arrival_s.tolist() == list(range(3600))
    assert parse.call_count == 2  # for the sample, and for the whole file


def test_columns_can_be_named(read):
    names = {"time": "at", "input": "in", "output": "out"}
    table = "out,at,in\n10,1700000000000000,4808\n1200,1700000001500000,96\n"
    assert rows_of(read(table, time_unit="us", **names)) == [(0, 4808, 10), (1.5, 96, 1200)]
    assert rows_of(read('{"at": "2024-05-10T09:30:00Z", "in": 7, "out": 8}', **names)) == [(0, 7, 8)]
    with pytest.raises(InputError, match="give --time-unit"):
        read(table, **names)


def test_failed_requests_are_left_out_and_counted(read):
    file = read(BURST + "5,a,472,0,472,b\n45,a,1087,230,1317,b\n")
    assert rows_of(file) == [(0, 1087, 230)]
    assert file.warnings[0].startswith("1 of the trace's requests")


def burst(times, note=lambda time: "b"):
    return BURST + "".join(f"{time},a,374,20,394,{note(time)}\n" for time in times)


def test_a_unit_that_was_inferred_is_told_and_one_that_was_given_is_obeyed(read):
    content = SAME_REQUESTS["Unix seconds"]
    assert "read as Unix time in s" in read(content).warnings[0]
    assert rows_of(read(content, time_unit="ms"))[1][0] == 0.0015


def test_a_long_pause_between_two_busy_stretches_is_kept_and_told(read):
    file = read(burst([*range(100), *range(36_000, 36_100)]))
    assert len(file.trace) == 200
    assert "9.97 h before the one on line 102" in file.warnings[0]


REFUSED = {
    "line 12 opens a quote": burst(range(500), lambda time: '"b' if time == 10 else "b"),
    "line 5 opens a quote": burst(range(500), lambda time: {3: '"b', 9: 'b"'}.get(time, "b")),
    "line 3 is not CSV": burst(range(9000), lambda time: '"b' if time == 1 else "b"),
    'line 3: ContextTokens "374.125"': CLEAN.replace("96", "374.125"),
    'line 3: ContextTokens "374,125"': CLEAN.replace(",", ";").replace("96", "374,125"),
    'line 4: Request tokens "374.125"': burst([1, 2]).replace(",", ";") + "3;a;374.125;20;;\n",
    'line 2: input_length "374.125"': mooncake((1, 2, 3), (4, 374.125, 6)),
    "line 2: .* has no time zone": CLEAN.replace("7500000", "75+02:00"),
    "line 4: .* has a time zone": CLEAN + "2023-11-16 18:17:05Z,1,1\n",
    'line 52: Timestamp "2592100" is 30 days after': burst([*range(50), 2_592_100, *range(50, 100)]),
    'line 2: Timestamp "0" is 27.8 h before': burst([0, *range(100_000, 100_100)]),
    "may be in seconds": mooncake(*((second / 2, 5, 5) for second in range(600))),
    "it is empty": "\n",
    "it holds no requests": AZURE,
    'it begins "when,in,out".*--time-column': "when,in,out\n1,2,3\n",
    'line 3: ContextTokens "n/a" is not a whole number': CLEAN.replace("96", "n/a"),
    'line 3: ContextTokens "-96"': CLEAN.replace("96", "-96"),
    'line 3: ContextTokens "9.6"': CLEAN.replace("96", "9.6"),
    "line 3: GeneratedTokens is empty": CLEAN.replace(",1200", ""),
    "line 2 has more cells than the header": CLEAN.replace("4808", "4,808"),
    'line 4: TIMESTAMP "n/a" is not a date': CLEAN + "n/a,4904,1210\n",
    'line 2: TIMESTAMP "2023-11-16 18:17:03 CST" is not a date': AZURE + "2023-11-16 18:17:03 CST,1,1\n",
    'line 2: TIMESTAMP "2023-11-16 18:17:75" is not a date': AZURE + "2023-11-16 18:17:75,1,1\n",
    'line 2: TIMESTAMP "17:03.3" is not a date': AZURE + "17:03.3,1,1\n17:04.8,1,1\n",
    '"45246.76" is a plain number': AZURE + "45246.76,1,1\n",
    "have no seconds": AZURE + "11/16/2023 18:17,1,1\n" * 30,
    "line 3: .* the day or the month first": AZURE + "01/02/2024 23:59:59,1,1\n02/02/2024 00:00:01,1,1\n",
    'line 2: Timestamp "1.234" may have decimals or thousands': BURST.replace(",", ";") + "1.234;a;1;1;;\n",
    "two columns are called": CLEAN.replace("Tokens\n", "Tokens,ContextTokens\n"),
    "line 1 is not UTF-8 text": CLEAN.encode("utf-16"),
    "line 2 is not a whole JSON object": mooncake((1, 2, 3), (4, 5, 6))[:-9],
    "line 2: output_length is empty": mooncake((1, 2, 3)) + '{"timestamp": 4, "input_length": 5}',
    "line 1 is not a whole JSON object": "# requests\n" + mooncake((1, 2, 3)),
    "it is a JSON array": f"[{mooncake((1, 2, 3))}]",
    "its times span 11,574 days": BURST + "0,a,1,1,,\n1000000000,a,1,1,,\n",
    "line 2 has 1,000,000 characters": AZURE + "9" * 2_000_000,
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_cannot_be_read_is_named(read, message):
    with pytest.raises(InputError, match=message):
        read(REFUSED[message])


def test_too_many_lines_are_refused_before_any_is_parsed(read):
    with pytest.raises(InputError, match="more than 20,000,000 lines"):
        read(AZURE + "a,b,c,d\n" + "\n" * 20_000_000)


def test_too_many_days_are_refused_from_a_sample_of_the_lines(read, monkeypatch):
    sizes, read_tokens = [], trace_files._tokens
    monkeypatch.setattr(trace_files, "_tokens", lambda one: sizes.append(len(one.cells)) or read_tokens(one))
    with pytest.raises(InputError, match=r"its times span 2\d\d days"):
        read(burst(range(0, 20_000_000, 100)))
    assert max(sizes) < 100


def test_a_trace_can_come_through_a_pipe():
    out, into = os.pipe()
    with os.fdopen(into, "w") as pipe:
        pipe.write(CLEAN)
    with os.fdopen(out):
        assert len(read_trace(Path(f"/dev/fd/{out}"), Columns()).trace) == 2


@pytest.mark.public_data
def test_azures_own_file(shared_data):
    trace = read_trace(shared_data / "traces" / "AzureLLMInferenceTrace_code.csv", Columns()).trace
    assert (len(trace), trace.input_tokens[0], trace.arrival_s[1]) == (8819, 4808, 0.052)
