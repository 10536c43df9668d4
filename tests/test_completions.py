"""OpenAI's protocol, through OpenAI's own client."""

import openai
import pytest
import requests
from serving import serving
from tiny import FACTS

KEY, ORIGIN = "sesame", "app://notes.invalid"


@pytest.fixture(scope="module")
def address(trained_for_keywords, cross_encoders, tmp_path_factory):
    document = tmp_path_factory.mktemp("knowledge") / "facts.txt"
    document.write_text("\n".join(f"# Part {n}\n{fact}" for n, fact in enumerate(FACTS)))
    flags = ["--knowledge-path", str(document), "--api-key", KEY, "--evidence-threshold", "0.9"]
    flags += ["--allow-origin", f"{ORIGIN}/", "--append-source"]
    with serving(trained_for_keywords, cross_encoders, *flags) as address:
        yield address


def client(address, key=KEY):
    return openai.OpenAI(base_url=f"{address}/v1", api_key=key, max_retries=0)


def ask(address, *contents, **options):
    roles = ["assistant", "user"] * len(contents)
    messages = [
        {"role": role, "content": content}
        for role, content in zip(roles[-len(contents) :], contents, strict=True)
    ]
    return client(address).chat.completions.create(model="any", messages=messages, **options)


def test_a_streamed_chat_follows_up_and_says_what_a_plain_one_does(address):
    (model,) = client(address).models.list()
    assert client(address).models.retrieve(model.id) == model and "/" not in model.id
    messages = [{"role": "system", "content": "Be brief."}]
    fact = FACTS[1]
    for text in (fact, "Tell me more."):
        messages.append({"role": "user", "content": text})
        asked = {"model": model.id, "messages": messages}
        with client(address).chat.completions.stream(**asked) as stream:
            chunks = [event.chunk for event in stream if event.type == "chunk"]
            message = stream.get_final_completion().choices[0].message
        plain = client(address).chat.completions.create(**asked)
        assert len(chunks) > 3 and message.content == plain.choices[0].message.content
        assert chunks[-1].evidence == plain.evidence and fact in plain.evidence[0]["text"]
        messages.append(message.model_dump())
        fact = next((later for later in FACTS[2:] if later not in message.content), None)


def test_parts_and_unknown_parameters_change_nothing(address):
    image = {"type": "image_url", "image_url": {"url": "data:,"}}
    parts = [{"type": "text", "text": FACTS[0]}]
    unknown = {"temperature": 2, "tools": [], "extra_body": {"chat_id": 1, "stop": None}}
    plain, other = ask(address, FACTS[0]), ask(address, [image], None, parts, **unknown)
    assert (other.choices, other.evidence) == (plain.choices, plain.evidence)
    with pytest.raises(openai.BadRequestError, match="text alone"):
        ask(address, [*parts, image])


def test_usage_ends_a_stream_that_asks_for_it(address):
    *_, last = ask(address, FACTS[0], stream=True, stream_options={"include_usage": True})
    assert not last.choices and last.usage == ask(address, FACTS[0]).usage
    assert last.usage.total_tokens > last.usage.prompt_tokens > 0


def test_a_requests_own_knowledge_is_for_that_request_alone(address):
    fact = "Locker 9 opens with the code 63."
    assert ask(address, fact, extra_body={"knowledge": [fact]}).evidence[0]["text"] == fact
    declined = ask(address, f"{fact}?")
    assert (declined.origin, declined.evidence) == ("fallback", [])
    assert {item["text"] for item in declined.nearest} <= set(FACTS)


@pytest.mark.parametrize(
    ("contents", "extra", "cause"),
    [
        ((" ",), {}, "nothing to reply to"),
        ((7,), {}, "messages.0.content"),
        (("Hi",), {"knowledge": 7}, "knowledge"),
        (("Hi",), {"sketch": "a ___", "keywords": ["b"]}, "sketch or keywords"),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_errors_have_openais_shape(address, contents, extra, cause, stream):
    with pytest.raises(openai.BadRequestError) as refused:
        ask(address, *contents, extra_body=extra, stream=stream)
    assert refused.value.type == "invalid_request_error" and cause in refused.value.body["message"]


def test_the_key_guards_both_interfaces_but_not_the_health_route(address):
    with pytest.raises(openai.AuthenticationError) as refused:
        client(address, "barley").models.list()
    assert refused.value.code == "invalid_api_key"
    assert requests.post(f"{address}/api/v1/chats").status_code == 401
    assert requests.get(f"{address}/health").ok
    with pytest.raises(openai.NotFoundError) as missing:
        client(address).models.retrieve("other")
    assert "no such model" in missing.value.body["message"]


@pytest.mark.parametrize("route", ["POST /embeddings", "GET /files", "DELETE /models/a", "POST "])
def test_an_unknown_route_is_not_found(address, route):
    method, path = route.split(" ")
    headers = {"Authorization": f"Bearer {KEY}"}
    response = requests.request(method, f"{address}/v1{path}", headers=headers)
    assert response.status_code == 404 and "no such route" in response.json()["error"]["message"]


def test_a_named_origin_may_call_but_still_needs_the_key(address):
    def answer(method, origin, **headers):
        response = requests.request(
            method, f"{address}/v1/models", headers={"Origin": origin, **headers}
        )
        return response.status_code, response.headers.get("Access-Control-Allow-Origin")

    asking = {"Access-Control-Request-Method": "GET", "Access-Control-Request-Headers": "x-any"}
    key, other = {"Authorization": f"Bearer {KEY}"}, f"{ORIGIN}.other"
    assert answer("OPTIONS", ORIGIN, **asking) == answer("GET", ORIGIN, **key) == (200, ORIGIN)
    assert answer("GET", ORIGIN) == (401, ORIGIN)
    assert answer("OPTIONS", other, **asking) == (400, None)
    assert answer("GET", other, **key) == (403, None)


def test_the_source_ends_a_reply_and_is_no_part_of_the_history(address):
    answer = ask(address, FACTS[1])
    content = answer.choices[0].message.content
    text, source = content.split("\n\nSource: ")
    assert source == answer.evidence[0]["source"] and source.endswith("facts.txt:4")
    assert "Source" not in ask(address, "Who rules Peru?").choices[0].message.content
    # The words of a source would make this reply pass for one about another fact.
    misleading = f"{text}\n\nSource: {FACTS[2]} {FACTS[2]}"
    after = [ask(address, FACTS[1], said, "Tell me more.").evidence for said in (text, misleading)]
    assert after[0] == after[1]


@pytest.mark.parametrize("form", ["{}", "<user_query>\n{0}\n</user_query>\n\n{0}"])
def test_a_clients_instructions_and_context_do_not_hide_the_question(address, form):
    rules = "### Task:\nAnswer from the context. Is it unclear? Then say so.\n" * 20
    context = '<source id="1">Who rules Peru? Nobody knows</source>\n' * 30_000
    message = f"{rules}\n<context>\n{context}</context>\n\n{form.format(FACTS[2])}"
    assert ask(address, message).evidence == ask(address, FACTS[2]).evidence != []


def test_a_request_may_bring_a_persona(address):
    (cited,) = ask(address, "I surf.", extra_body={"persona": "I surf.", "strict": True}).evidence
    assert cited["source"] == "--persona"
