// A tool loop on the TypeScript SDK. It prints the final text, or the error that ended it.
// Usage: node agent.js plain|stream WORDS
import Anthropic from "@anthropic-ai/sdk";

const [how, words] = process.argv.slice(2);
if (!process.env.ANTHROPIC_BASE_URL?.startsWith("http://127.0.0.1:")) throw new Error("loopback only");

let attempts = 0;
const client = new Anthropic({ fetch: (...request) => (attempts++, fetch(...request)) });
const tools = { look_up: ({ order }) => `order ${order} cost 500`, pay: ({ cents }) => `paid ${cents}` };
const request = {
  model: "claude-synthetic",
  max_tokens: 100,
  tools: Object.keys(tools).map((name) => ({ name, input_schema: { type: "object" } })),
  messages: [{ role: "user", content: words }],
};

try {
  for (;;) {
    const pieces = [];
    const reply = await (how === "stream"
      ? client.messages.stream(request).on("text", (piece) => pieces.push(piece)).finalMessage()
      : client.messages.create(request));
    const uses = reply.content.filter((block) => block.type === "tool_use");
    if (uses.length === 0) {
      console.log(JSON.stringify({ text: reply.content[0].text, pieces, attempts }));
      break;
    }
    const content = uses.map((use) => ({ type: "tool_result", tool_use_id: use.id, content: tools[use.name](use.input) }));
    request.messages.push({ role: "assistant", content: reply.content }, { role: "user", content });
  }
} catch (error) {
  // It exits with 0, like an agent that hides its errors.
  console.log(JSON.stringify({ error: error.constructor.name, message: error.message, attempts }));
}
