const { workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

exports.activate = () => {
  const [command, ...args] = workspace.getConfiguration("nnefkit").get("command");
  client = new LanguageClient("nnefkit", { command, args }, { documentSelector: ["nnef"] });
  return client.start();
};

exports.deactivate = () => client?.stop();
