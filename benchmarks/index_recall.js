// For index_recall.py: the functions that the TypeScript compiler sees in the files named on
// standard input. Prints a line of JSON for each: its path, and its names with their lines.
const fs = require("fs");
const ts = require(`${process.argv[2]}/typescript`);
const withoutFlow = require(`${process.argv[2]}/flow-remove-types`);

// Inside a function, these alone are taken to return a function.
const WRAPPER = /(^|\.)(forwardRef|memo|lazy|observer|useCallback|debounce|throttle|memoize|once)$/;
const BUILT_IN = /\.(map|flatMap|filter|find|some|every|reduce|sort|from|replace|then)$|^Promise$/;

// The name of the variable, field, key or default export whose value `literal` is or is wrapped in.
function boundName(literal) {
    const isNested = ts.findAncestor(literal.parent, ts.isFunctionLike);
    for (let node = literal, outer = node.parent; ; node = outer, outer = node.parent) {
        if (ts.isCallExpression(outer) && outer.arguments[0] === node) {
            const callee = outer.expression.getText();
            if (isNested ? !WRAPPER.test(callee) : BUILT_IN.test(callee)) return;
        } else if (ts.isExportAssignment(outer)) {
            return outer.getChildren().find((one) => one.kind === ts.SyntaxKind.DefaultKeyword);
        } else if (ts.isBinaryExpression(outer)) {
            return outer.operatorToken.kind === ts.SyntaxKind.EqualsToken && outer.left;
        } else if (
            ts.isVariableDeclaration(outer) ||
            ts.isPropertyDeclaration(outer) ||
            ts.isPropertyAssignment(outer)
        ) {
            return !ts.isBindingPattern(outer.name) && outer.name;
        } else if (ts.skipOuterExpressions(outer) === outer) {
            return; // It is more than brackets or a cast.
        }
    }
}

function namesOf(node) {
    if (ts.isArrowFunction(node) || ts.isFunctionExpression(node)) {
        return [boundName(node), node.name];
    }
    const keywords = [ts.SyntaxKind.ConstructorKeyword, ts.SyntaxKind.DefaultKeyword];
    const tokens = [...(node.modifiers ?? []), ...node.getChildren()];
    return [node.name ?? tokens.find((one) => keywords.includes(one.kind))];
}

for (const path of fs.readFileSync(0, "utf8").split("\n")) {
    const written = fs.readFileSync(path, "utf8");
    const text = /\.[cm]?tsx?$/.test(path) ? written : withoutFlow(written).toString();
    const file = ts.createSourceFile(path, text, ts.ScriptTarget.Latest, true);
    const lineOf = (node) => file.getLineAndCharacterOfPosition(node.getStart()).line + 1;
    (function visit(node) {
        if (ts.isFunctionLike(node) && node.body && node.body.getWidth()) {
            const names = namesOf(node).filter((name) => name && name.getWidth());
            const rows = names.map((name) => [lineOf(name), name.getText().replace(/^["']|["']$/g, "")]);
            if (rows.length) console.log(JSON.stringify([path, rows]));
        }
        ts.forEachChild(node, visit);
    })(file);
}
