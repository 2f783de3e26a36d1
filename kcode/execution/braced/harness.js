// Runs solution.js as a script or, given `tests`, under the tests on standard input. It writes the
// lines that reports.py reads. Strict mode keeps a program from walking the stack to the tokens.
"use strict";

const fs = require("fs");
const { isSet } = require("util").types;
const { compileFunction } = require("vm");
const { writeSync } = fs;
const { stringify } = JSON;
const { defineProperty, freeze, getPrototypeOf } = Object;
const exit = process.reallyExit.bind(process);

const FILE = "solution.js";
const PARAMETERS = ["exports", "require", "module", "__filename", "__dirname"];
const BUILT_INS = `Array BigInt Boolean Date Function JSON Map Math Number Object Promise Reflect
    RegExp Set String Symbol isFinite isNaN parseFloat parseInt`.split(/\s+/);

function report(number, kind, token, json) {
    writeSync(2, `\n@kcode ${number} ${kind} ${token} ${json}\n`);
}

function lineOf(error) {
    return /solution\.js:(\d+)/.exec(error?.stack ?? "")?.[1];
}

function fail(number, error) {
    const line = lineOf(error);
    const isAssert = error?.code === "ERR_ASSERTION";
    const text = (isAssert ? error.message : String(error)) + (line ? ` (line ${line})` : "");
    const isFailedTest = number && !line && (isAssert || typeof error === "string");
    let kind = isFailedTest ? "wrong_answer" : "error";
    if (text.includes("Array buffer allocation failed")) kind = "out_of_memory";
    report(number, kind, "-", stringify(text));
}

function toJson(value) {
    const list = (items) => `[${Array.from(items, toJson).join(", ")}]`;
    if (typeof value === "number") return String(value);
    if (value === null || ["string", "boolean"].includes(typeof value)) return stringify(value);
    if (Array.isArray(value)) return list(value);
    if (isSet(value)) return `{"set": ${list(value)}}`;
    if (typeof value === "object" && [Object.prototype, null].includes(getPrototypeOf(value))) {
        return `{"map": ${list(Object.entries(value))}}`;
    }
    return `{"not plain data": ${stringify(value?.constructor?.name ?? "undefined")}}`;
}

/** Runs the program as a CommonJS module, and returns a way to look up its top-level names. */
function load(isMain) {
    const code = fs.readFileSync(FILE, "utf8").replace(/^#!/, "//");
    const prelude = fs.readFileSync(".prelude", "utf8");
    const module = { id: ".", exports: {}, filename: `${__dirname}/${FILE}` };
    const ownRequire = Object.assign((name) => require(name), require, { main: isMain && module });
    try {
        compileFunction(code, PARAMETERS, { filename: FILE });
    } catch (error) {
        report(0, "syntax_error", "-", stringify(`line ${lineOf(error)}: ${error.message}`));
        exit(1);
    }
    // The prelude is in a scope around the code, which may then declare the same names again.
    const head = `${prelude}\n;return function () {\n`;
    const source = `${head}${code}\n;return function () { return eval(arguments[0]); }}`;
    const options = { filename: FILE, lineOffset: 1 - head.split("\n").length };
    const wrapper = compileFunction(source, PARAMETERS, options);
    const body = wrapper(module.exports, ownRequire, module, module.filename, __dirname);
    const evaluate = body.call(module.exports);
    return (name) => {
        try {
            return evaluate(name);
        } catch {
            return module.exports?.name === name ? module.exports : module.exports?.[name];
        }
    };
}

/** Keeps an object's present members as they are. It can still gain others. */
function lock(object) {
    for (const key of Reflect.ownKeys(object)) {
        const { value, configurable, get } = Object.getOwnPropertyDescriptor(object, key);
        // Were `toString` read-only in Object.prototype, no object could be given one of its own.
        function set(own) {
            const usual = { writable: true, enumerable: true, configurable: true };
            if (this !== object) defineProperty(this, key, { value: own, ...usual });
        }
        const isInherited = object === Object.prototype || object === Function.prototype;
        const fixed = isInherited ? { get: () => value, set } : { writable: false };
        if (configurable) defineProperty(object, key, { ...(!get && fixed), configurable: false });
    }
}

/** What tests judge with, loaded before the program and out of its power to change. */
function tools(words) {
    const modules = { __proto__: null };
    const assert = require("assert");
    for (const name of ["assert", "assert/strict", "util", "lodash"]) {
        if (name === "lodash" && !words.includes(name)) continue;
        modules[name] = modules[`node:${name}`] = freeze(require(name));
    }
    for (const name of BUILT_INS) {
        for (const object of [globalThis[name], globalThis[name].prototype ?? {}]) lock(object);
        defineProperty(globalThis, name, { writable: false, configurable: false });
    }
    lock(getPrototypeOf([][Symbol.iterator]()));
    return {
        assert,
        console: freeze({ ...console, assert }),
        require: (name) => modules[name] ?? require(name),
    };
}

function canBeDeclared(word) {
    try {
        return Boolean(compileFunction(`const ${word} = 0`)) && word !== "arguments";
    } catch {
        return false;
    }
}

async function runTests() {
    const { setup, tests, names, words } = JSON.parse(fs.readFileSync(0, "utf8"));
    fs.closeSync(0);
    fs.openSync("/dev/null");
    const isShared = tests.some((test) => !test.isPlain);
    const scope = { __proto__: null, require, ...(isShared && tools(words)) };
    const isFree = (word) => names.includes(word) || !(word in scope || word in globalThis);
    const wanted = words.filter(isFree).filter(canBeDeclared);
    const bodies = tests.map(({ source, isPlain }) =>
        isPlain ? `() => ${source}` : `async () => {\n${source}\n}`);
    const source = `return () => {\n${setup}\n;return [${bodies.join(",\n")}]}`;

    let number = 0;
    process.on("uncaughtException", (error) => {
        try {
            fail(number, error);
        } finally {
            exit(1);
        }
    });
    const find = load(false);
    for (const name of wanted) {
        const value = find(name);
        if (value !== undefined) scope[name] = value;
    }
    const head = `const {${Object.keys(scope).join()}} = arguments[0];`;
    const functions = compileFunction(head + source, [], { filename: "tests.js" })(scope)();
    while (number < tests.length) {
        const test = tests[number];
        const run = functions[number++];
        try {
            const result = test.isPlain ? toJson(run()) : await run();
            if (test.isPlain) report(number, "answer", test.token, result);
            else report(number, "passed", test.token, "null");
        } catch (error) {
            fail(number, error);
        }
    }
    if (!isShared) exit(0); // Otherwise an assert may still be waiting in a callback.
}

/** The sandbox has no /dev/stdin, through which scripts usually read their input. */
function runScript() {
    const { readFile, readFileSync } = fs;
    const createReadStream = () => process.stdin;
    const standIns = { readFile, readFileSync, createReadStream, openSync: () => 0 };
    for (const [name, standIn] of Object.entries(standIns)) {
        const real = fs[name];
        fs[name] = (file, ...rest) =>
            file === "/dev/stdin" ? standIn(0, ...rest) : real(file, ...rest);
    }
    load(true);
}

if (process.argv[2] === "tests") runTests();
else runScript();
