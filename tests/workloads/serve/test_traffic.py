"""Chat files as traffic for a server, and servers that abort requests or take a whole GPU."""

import json
import shlex
import sys
from pathlib import Path

import answering_server
import pytest
from command import codes

from infermeter.errors import UsageError
from infermeter.sources.data.chats import as_plain_row, has_no_question

SERVER = f"generate --serve {shlex.quote(answering_server.command(log='log'))} --warmup 0"
QUESTION, ANSWER, FOLLOW_UP = "Name a lake.", "Lake Bled.", "How deep is it?"
TALK = [
    {"role": "user", "content": QUESTION},
    {"role": "assistant", "content": ANSWER},
    {"role": "user", "content": FOLLOW_UP},
]


def sent():
    return [json.loads(line) for line in Path("log").read_text().splitlines()]


def sharegpt(*messages):
    return {"conversations": [{"from": speaker, "value": text} for speaker, text in messages]}


@pytest.mark.parametrize(
    "row",
    [
        TALK,
        [*TALK[:2], {"role": " User ", "content": FOLLOW_UP}],
        [*TALK[:2], {"role": "human", "content": FOLLOW_UP}],
        {"messages": [*TALK, {"role": "assistant", "content": "30 m.", "weight": 1}]},
        {"messages": [{**message, "content": [{"type": "text", "text": message["content"]}]} for message in TALK]},
        sharegpt(
            ("gpt", "...so it ends."), ("human", QUESTION), ("gpt", ANSWER), ("human", FOLLOW_UP), ("gpt", "30 m.")
        ),
        {"instruction": FOLLOW_UP, "input": "", "history": [[QUESTION, ANSWER]], "text": f"### {FOLLOW_UP}"},
        {"custom_id": "1", "method": "POST", "url": "/v1/chat/completions", "body": {"messages": TALK}},
    ],
)
def test_each_form_gives_the_same_conversation(row):
    plain = as_plain_row(row, None, has_template=True)
    assert (plain if isinstance(plain, list) else plain["messages"]) == TALK


@pytest.mark.parametrize("role", ["tool", "function", "ipython"])
def test_a_tools_result_is_a_question_under_each_of_its_names(role):
    messages = [*TALK[:2], {"role": role, "content": "30 m"}]
    assert as_plain_row({"messages": messages}, None, has_template=True) == {"messages": messages}


def test_a_conversation_without_a_question_is_skipped_in_any_letter_case():
    assert has_no_question(sharegpt(("System", "Be brief."), ("GPT", ANSWER)))
    assert not has_no_question(sharegpt(("Human", QUESTION), ("GPT", ANSWER)))


def test_an_instruction_keeps_its_input_and_its_reference():
    row = {"instruction": "Add these.", "input": "2, 3", "output": "5"}
    assert as_plain_row(row, None, has_template=False) == {"prompt": "Add these.\n\n2, 3", "output": "5"}
    assert as_plain_row(row, "input", has_template=True) == row, "a named column is the user's choice"


def test_an_instruction_keeps_the_text_that_it_is_about():
    assert as_plain_row({"instruction": "Sum up.", "text": "It rained."}, None, False) == {
        "prompt": "Sum up.\n\nIt rained."
    }


def test_a_metric_gets_the_answer_that_ends_a_conversation():
    assert as_plain_row({"messages": TALK[:2]}, None, True, wants_answer=True)["reference"] == ANSWER


def test_a_servers_error_is_stored_without_the_words_of_the_prompt(cli):
    Path("prompts.txt").write_text("Lake Bled is deep\n")
    choking = shlex.quote(answering_server.command(chokes_on="Bled"))
    (result,) = cli.json(f"generate --serve {choking} --data prompts.txt", status=3)["results"]
    assert "cannot take" in result["error"]["message"] and "Bled" not in result["error"]["message"]


def test_an_image_is_refused():
    with pytest.raises(UsageError, match="only text"):
        as_plain_row([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "a.png"}}]}], None, True)


@pytest.mark.parametrize("load", ["", pytest.param("--rate 40", marks=pytest.mark.slow)])
def test_a_conversation_is_replayed_turn_by_turn_and_shares_its_start_with_no_other(cli, load):
    rows = [sharegpt(("human", QUESTION), ("gpt", ANSWER), ("human", FOLLOW_UP)), sharegpt(("gpt", "Nobody asked."))]
    Path("talks.json").write_text(json.dumps(rows))
    (result,) = cli.json(f"{SERVER} --data talks.json --new-tokens 3 --iterations 24 {load}")["results"]
    timed = [body["messages"] for body in sent() if body.get("ignore_eos")]
    openings = [messages[0]["content"] for messages in timed if len(messages) == 1]
    later = [messages for messages in timed if len(messages) > 1]
    assert len(set(openings)) == len(openings) and all(opening.endswith(QUESTION) for opening in openings)
    assert later and all(messages[0]["content"] in openings and messages[1:] == TALK[1:] for messages in later)
    metrics = result["metrics"]
    assert metrics["later_turn_ttft"]["count"] == len(later)
    assert metrics["first_turn_ttft"]["count"] + len(later) == metrics["ttft"]["count"]


def test_a_batch_file_gives_its_answers_lengths(cli):
    body = {"model": "m", "messages": TALK[:1], "max_completion_tokens": 7}
    Path("batch.jsonl").write_text(json.dumps({"custom_id": "a", "url": "/v1/chat/completions", "body": body}))
    (result,) = cli.json(f"{SERVER} --data batch.jsonl --iterations 2")["results"]
    assert result["metrics"]["output_tokens"]["value"] == 7 and result["case"]["api"] == "chat"


def test_what_cannot_be_sent_is_refused(cli):
    Path("trace.jsonl").write_text('{"input_length": 512, "output_length": 20}\n')
    assert "--prompt-tokens" in cli.refusal(f"{SERVER} --data trace.jsonl --column text=input_length")
    Path("talk.jsonl").write_text(json.dumps({"messages": TALK}))
    assert "--api completions cannot" in cli.refusal(f"{SERVER} --data talk.jsonl --api completions")
    assert "Add --vs" in cli.refusal(f"{SERVER} --data talk.jsonl --metric score.py:score")


def test_aborted_requests_are_failures(cli):
    aborting = shlex.quote(answering_server.command(fault="abort", bears=0, faulty_from=3))
    (result,) = cli.json(f"generate --serve {aborting} --new-tokens 4 --iterations 10 --concurrency 10")["results"]
    assert result["metrics"]["failed_requests"]["value"] >= 1 and "failed_requests" in codes(result)
    assert result["metrics"]["output_tokens"]["min"] == 4


@pytest.mark.slow
def test_servers_that_each_take_the_whole_gpu_alternate(cli):
    Path("greedy.py").write_text(
        "import fcntl, runpy, sys\n"
        "try:\n"
        "    fcntl.flock(lock := open('gpu', 'w'), fcntl.LOCK_EX | fcntl.LOCK_NB)\n"
        "except OSError:\n"
        "    sys.exit('Free memory on device is less than desired GPU memory utilization (0.9).')\n"
        f"runpy.run_path({answering_server.__file__!r}, run_name='__main__')\n"
    )
    greedy = f"{sys.executable} greedy.py {{port}}"
    document = cli.json(f"generate --serve '{greedy}' --vs \"serve='{greedy} gap=0'\" --new-tokens 3 --iterations 4")
    assert [result["status"] for result in document["results"]] == ["ok", "ok"]
    assert document["comparisons"][0]["method"] == "alternating"


def test_a_mistyped_role_is_refused_rather_than_its_turn_dropped():
    with pytest.raises(UsageError, match="role is 'usr'"):
        as_plain_row([*TALK[:2], {"role": "usr", "content": FOLLOW_UP}], None, True)
