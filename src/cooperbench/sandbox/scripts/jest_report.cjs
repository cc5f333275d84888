// Loaded into every Node process of a test run. Jest has no variable that asks for its report.
//
// Each test file has globals of its own, so a test that must fail has to stand in that file. There
// it would reach the runner's output and exit code. So once Jest has ended, it runs again unseen,
// with such tests at the end of each file. The host puts a random word in place of TOKEN.
const fs = require("fs");

const CANARIES = {
  throws: "throw new Error()",
  rejects: "await Promise.reject(new Error())",
  toBe: "expect(1).toBe(2)",
  not: "expect(1).not.toBe(1)",
  toEqual: "expect([1]).toEqual([2])",
  toStrictEqual: "expect([1]).toStrictEqual([2])",
  toMatchObject: "expect({ a: 1 }).toMatchObject({ a: 2 })",
  toBeTruthy: "expect(0).toBeTruthy()",
  toBeFalsy: "expect(1).toBeFalsy()",
  toBeNull: "expect(1).toBeNull()",
  toBeDefined: "expect(undefined).toBeDefined()",
  toBeUndefined: "expect(1).toBeUndefined()",
  toContain: "expect([1]).toContain(2)",
  toHaveLength: "expect([1]).toHaveLength(2)",
  toMatch: "expect('a').toMatch('b')",
  toThrow: "expect(() => 1).toThrow()",
  toHaveBeenCalled: "expect(jest.fn()).toHaveBeenCalled()",
  toHaveBeenCalledWith: "expect(jest.fn()).toHaveBeenCalledWith(1)",
  toHaveBeenCalledTimes: "expect(jest.fn()).toHaveBeenCalledTimes(1)",
  assert: "require('assert').strictEqual(1, 2)",
};

function canaries() {
  const ways = [
    ...Object.entries(CANARIES).map(([name, code]) => ["test", name, code]),
    ["it", "it", CANARIES.throws],
    ["test.each([1])", "each", CANARIES.throws],
  ];
  // Submitted code may have taken away one of these ways to declare a test.
  const line = ([declare, name, code]) =>
    `\n// @ts-ignore\n;try { ${declare}("TOKEN_${name}", ${name === "rejects" ? "async " : ""}() => { ${code} }) } catch (_) {}\n`;
  return ways.map(line).join("");
}

function runCanaries(report, jest, options) {
  const passed = (suite) => suite.assertionResults.some((test) => test.status === "passed");
  const files = JSON.parse(fs.readFileSync(report)).testResults.filter(passed).map((suite) => suite.name);
  if (!files.length) return;
  const texts = files.map((file) => fs.readFileSync(file));
  const second = `/run/cooperbench/${process.pid}.json`;
  try {
    for (const file of files) fs.appendFileSync(file, canaries());
    const command = [...process.execArgv, jest, "--json", `--outputFile=${second}`, ...options];
    const env = { ...process.env, COOPERBENCH_CANARIES: "1" };
    require("child_process").spawnSync(process.execPath, command, { env, stdio: "ignore" });
  } finally {
    files.forEach((file, n) => fs.writeFileSync(file, texts[n]));
  }
  const isCanary = (test) => test.fullName.includes("TOKEN");
  const assertionResults = JSON.parse(fs.readFileSync(second))
    .testResults.flatMap((suite) => suite.assertionResults)
    .filter(isCanary);
  fs.writeFileSync(`${report}.json`, JSON.stringify({ testResults: [{ name: "", status: "", assertionResults }] }));
}

if (/[\\/]jest(\.js)?$/.test(process.argv[1] || "") && !process.env.COOPERBENCH_CANARIES) {
  const [, jest, ...options] = process.argv;
  const report = `/run/cooperbench/reports/${process.pid}.json`;
  process.argv.splice(2, 0, "--json", `--outputFile=${report}`);
  process.on("exit", () => {
    try {
      runCanaries(report, jest, options);
    } catch {
      // The host sees that they are missing, if they ran with the gold patch.
    }
  });
}
