"""Providers' answers as they come over the wire, in the words of their documentation and source."""

import json
from dataclasses import dataclass, field

import pytest

from cooperbench.agents.models import protocol
from cooperbench.agents.models.answers import table
from cooperbench.agents.models.provider import ProviderModel
from cooperbench.records.config import Price

MODELS = {
    "OpenAI": "gpt-4o",
    "Anthropic": "claude-sonnet-4-6",
    "Gemini": "gemini/gemini-2.5-flash",
    "Bedrock": "bedrock/converse/amazon.nova-pro-v1:0",
    "OpenRouter": "openrouter/openai/gpt-4o",
    "vLLM": "hosted_vllm/Qwen/Qwen3-8B",
    "SGLang": "openai/Qwen/Qwen3-8B",
    "llama.cpp": "openai/smol",
}
OUTCOMES = {
    "retry": protocol.Unavailable,
    "slow_down": protocol.RateLimited,
    "drop_thinking": protocol.StaleThinking,
    "compact": protocol.ContextTooLong,
    "shrink": protocol.RequestTooLarge,
    "end_seat": protocol.PromptRefused,
    "stop_run": protocol.Unusable,
    "reject": protocol.Rejected,
}
AWS = {
    "aws_access_key_id": "dummy",
    "aws_secret_access_key": "dummy",
    "aws_region_name": "us-east-1",
}
USAGE = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
COST = 0.002  # of that usage, at the price below
HI = [{"role": "user", "content": "hi"}]


@dataclass
class Example:
    provider: str
    status: int
    body: object
    headers: dict = field(default_factory=dict)


def model_at(server, provider, **options):
    access = AWS if provider == "Bedrock" else {"api_key": "sk-dummy-key"}
    options = {"api_base": server.url, **access, **options}
    return ProviderModel(MODELS[provider], options, Price(input=1, output=10))


def openai(status, message, code=None, kind="invalid_request_error", provider="OpenAI"):
    return Example(provider, status, {"error": {"message": message, "type": kind, "code": code}})


def anthropic(status, kind, message):
    return Example(
        "Anthropic", status, {"type": "error", "error": {"type": kind, "message": message}}
    )


def gemini(status, name, message, *details):
    error = {"code": status, "message": message, "status": name, "details": details}
    return Example("Gemini", status, {"error": error})


def bedrock(status, kind, message):
    return Example(
        "Bedrock", status, {"message": message}, {"x-amzn-ErrorType": f"{kind}:internal"}
    )


def openrouter(code, message, status=None, **metadata):
    error = {"code": code, "message": message, "metadata": metadata}
    return Example("OpenRouter", status or code, {"error": error})


def vllm(status, message, provider="vLLM"):
    return openai(status, message, status, "BadRequestError", provider)


def sglang(status, message):
    return Example("SGLang", status, {"object": "error", "message": message, "code": status})


def chat(provider, finish, **more):
    choice = {
        "index": 0,
        "finish_reason": finish,
        "message": {"role": "assistant", "content": "So"},
    }
    choices = [choice | more] if finish else []
    return Example(provider, 200, {"id": "x", "model": "m", "choices": choices, "usage": USAGE})


def claude(reason):
    message = {
        "id": "x",
        "type": "message",
        "role": "assistant",
        "model": "m",
        "stop_reason": reason,
    }
    usage = {"input_tokens": 1000, "output_tokens": 100}
    return Example(
        "Anthropic", 200, message | {"content": [{"type": "text", "text": "So"}], "usage": usage}
    )


def candidate(reason=None, **body):
    counts = {"promptTokenCount": 1000, "thoughtsTokenCount": 100, "totalTokenCount": 1100}
    if reason:
        body["candidates"] = [{"index": 0, "finishReason": reason}]
    return Example("Gemini", 200, body | {"usageMetadata": counts})


def converse(reason):
    output = {"message": {"role": "assistant", "content": [{"text": "So"}]}}
    usage = {"inputTokens": 1000, "outputTokens": 100, "totalTokens": 1100}
    return Example("Bedrock", 200, {"output": output, "stopReason": reason, "usage": usage})


def quota(id):
    failure = {
        "@type": "type.googleapis.com/google.rpc.QuotaFailure",
        "violations": [{"quotaId": id}],
    }
    retry = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "7s"}
    said = "You exceeded your current quota, please check your plan and billing details."
    return gemini(429, "RESOURCE_EXHAUSTED", said, failure, retry)


def invalid(message):
    return anthropic(400, "invalid_request_error", message)


def validation(message):
    return bedrock(400, "ValidationException", message)


UNBOUND = "messages.1.content.0: Invalid `signature` in `thinking` block. The block is bound to a different conversation."
# By the row of answers.toml that each must meet.
EXAMPLES = {
    "moderation": [
        openai(400, "Invalid prompt: your prompt was flagged as potentially violating our usage policy.", "invalid_prompt"),
        openai(400, "The response was filtered due to the prompt triggering Azure OpenAI's content management policy.", "content_filter"),
        openrouter(403, "openai/gpt-4o requires moderation on OpenAI. Your input was flagged", flagged_input="credit balance ... prompt is too long"),
        invalid("Output blocked by content filtering policy"),
    ],
    "filtered_reply": [
        chat("OpenAI", "content_filter"),
        chat("OpenRouter", "stop", native_finish_reason="refusal"),
        claude("refusal"),
        candidate("PROHIBITED_CONTENT"),
        candidate(promptFeedback={"blockReason": "OTHER"}),
        converse("guardrail_intervened"),
    ],
    "cut_reply": [
        *(chat(provider, "length") for provider in ("OpenAI", "OpenRouter", "vLLM", "SGLang", "llama.cpp")),
        claude("max_tokens"),
        claude("model_context_window_exceeded"),
        candidate("MAX_TOKENS"),
        converse("max_tokens"),
    ],
    "unreadable_tool_call": [
        candidate("MALFORMED_FUNCTION_CALL"),
        candidate("UNEXPECTED_TOOL_CALL"),
        chat("OpenRouter", "error", native_finish_reason="MALFORMED_FUNCTION_CALL"),
        converse("malformed_tool_use"),
        bedrock(424, "ModelErrorException", "Model produced invalid sequence as part of ToolUse."),
        openai(500, "Failed to parse tool call arguments as JSON", 500, "server_error", "llama.cpp"),
    ],
    "no_reply": [
        *(chat(provider, None) for provider in ("OpenAI", "OpenRouter", "vLLM")),
        chat("OpenRouter", "error"),
        chat("SGLang", "abort"),
        candidate(),
        candidate("RECITATION"),
    ],
    "context_overflow": [
        openai(400, "Your input exceeds the context window of this model.", "context_length_exceeded"),
        invalid("prompt is too long: 200251 tokens > 200000 maximum"),
        invalid("input length and `max_tokens` exceed context limit: 188240 + 21333 > 200000"),
        gemini(400, "INVALID_ARGUMENT", "The input token count (1200293) exceeds the maximum number of tokens allowed (1048576)."),
        validation("Input is too long for requested model."),
        openrouter(400, "This endpoint's maximum context length is 128000 tokens."),
        openrouter(400, "Provider returned error", status=200, raw='{"message": "prompt is too long"}'),
        vllm(400, "You passed 9 input tokens and requested 0 output tokens. However, the model's context length is only 8 tokens."),
        vllm(400, "The decoder prompt (length 9) is longer than the maximum model length of 8."),
        vllm(400, "'max_tokens' or 'max_completion_tokens' is too large: 4. This model's maximum context length is 8 tokens"),
        sglang(400, "The input (9 tokens) is longer than the model's context length (8 tokens)."),
        sglang(400, "Input length (9 tokens) exceeds the maximum allowed length (8 tokens)."),
        openai(400, "input (9 tokens) is larger than the max context size", 400, "exceed_context_size_error", "llama.cpp"),
    ],
    "larger_than_the_rate_limit": [
        openai(429, "Request too large for gpt-4o on tokens per min (TPM): Limit 30000, Requested 31538.", "rate_limit_exceeded"),
    ],
    "too_many_bytes": [
        anthropic(413, "request_too_large", "Request exceeds the maximum allowed number of bytes."),
        openrouter(413, "Payload too large"),
    ],
    "stale_thinking": [
        invalid(UNBOUND),
        validation(UNBOUND),
        openrouter(400, "Provider returned error", raw=json.dumps({"error": {"message": UNBOUND}})),
    ],
    "too_much_in_flight": [
        openrouter(402, "This request would exceed your available credits", reason="in_flight_budget_exhausted"),
    ],
    "spent_account": [
        openai(429, "You exceeded your current quota", "project_spend_limit_exceeded", "insufficient_quota"),
        invalid("You have reached your specified API usage limits. You will regain access on 2027-01-01."),
        invalid("You have reached your specified workspace API usage limits."),
        invalid("Your credit balance is too low to access the Anthropic API."),
        anthropic(429, "rate_limit_error", "This request would exceed your account's monthly spend limit."),
        gemini(429, "RESOURCE_EXHAUSTED", "Your project has exceeded its monthly spending cap."),
    ],
    "daily_quota": [
        quota("GenerateRequestsPerDayPerProjectPerModel"),
        bedrock(429, "ThrottlingException", "Too many tokens per day, please wait before trying again."),
        openrouter(429, "Rate limit exceeded: free-models-per-day"),
    ],
    "bad_key": [gemini(400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key.")],
    "bad_settings": [
        openai(400, "Unsupported value: 'temperature' does not support 0 with this model.", "unsupported_value"),
        validation("Invocation of model ID m with on-demand throughput isn\u2019t supported."),
        openrouter(400, "openai/gpt-4oo is not a valid model ID"),
        vllm(400, '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'),
        vllm(500, "tools param requires --jinja flag", "llama.cpp"),
    ],
    "no_access": [
        openai(401, "Incorrect API key provided", "invalid_api_key"),
        anthropic(402, "billing_error", "There is an issue with your billing."),
        gemini(403, "PERMISSION_DENIED", "Permission denied on resource project p."),
        bedrock(403, "AccessDeniedException", "You don't have access to the model."),
        openrouter(402, "Insufficient credits"),
        openrouter(404, "No endpoints found that support tool use."),
        vllm(404, "The model `m` does not exist."),
        sglang(401, "Unauthorized"),
    ],
    "rate_limit": [
        openai(429, "Rate limit reached for gpt-4o on tokens per min (TPM). Please try again in 7s.", "rate_limit_exceeded"),
        anthropic(429, "rate_limit_error", "This request would exceed the rate limit for your organization."),
        anthropic(529, "overloaded_error", "Overloaded"),
        quota("GenerateContentInputTokensPerModelPerMinute"),
        bedrock(429, "ThrottlingException", "Too many tokens, please wait before trying again."),
        openrouter(429, "Provider returned error", status=200),
    ],
    "overloaded": [
        openai(503, "Our servers are busy.", "server_is_overloaded", "service_unavailable_error"),
        gemini(503, "UNAVAILABLE", "The model is overloaded. Please try again later."),
        bedrock(400, "ServiceQuotaExceededException", "Your request exceeds the service quota."),
        sglang(503, "The request queue is full."),
    ],
    "bad_request": [
        openai(400, "An assistant message with 'tool_calls' must be followed by tool messages."),
        invalid("messages: at least one message is required"),
        gemini(400, "INVALID_ARGUMENT", "Request contains an invalid argument."),
        validation("The text field is blank."),
        openrouter(400, "Provider returned error"),
        vllm(400, "Conversation roles must alternate"),
        sglang(400, "Messages cannot be empty."),
    ],
    "server_error": [
        openai(500, "The server had an error while processing your request."),
        anthropic(504, "timeout_error", "Request timed out"),
        gemini(500, "INTERNAL", "An internal error has occurred."),
        bedrock(408, "ModelTimeoutException", "The model took too long."),
        bedrock(424, "ModelErrorException", "The system encountered an unexpected error."),
        chat("OpenRouter", "error", error={"code": 502, "message": "Upstream went away"}),
        chat("OpenAI", "stop", error={"message": "Upstream went away"}),
        vllm(500, "EngineCore encountered an issue."),
        sglang(503, "Service Unavailable"),
    ],
}  # fmt: skip


def examples(wanted):
    """Parameters for the examples of each provider that is `wanted`."""
    return [
        pytest.param(row, each, id=f"{row}-{each.provider}")
        for row, found in EXAMPLES.items()
        for each in found
        if wanted(each.provider)
    ]


async def check_example(server, row, example):
    """The answer has its row's effect, and is billed if it counts tokens."""
    (action,) = [each.action for each in table() if each.name == row]
    server.wire = lambda *_: (example.status, example.headers, example.body)
    counted = "usage" in example.body or "usageMetadata" in example.body
    call = model_at(server, example.provider).complete(HI, [])
    if action.startswith("tell_"):
        reply = await call
        assert (reply.finish, reply.cost) == (action.removeprefix("tell_"), COST if counted else 0)
    else:
        with pytest.raises(protocol.NoReply) as raised:
            await call
        assert type(raised.value) is OUTCOMES[action], raised.value
        assert (raised.value.bill and raised.value.bill.cost) == (COST if counted else None)
