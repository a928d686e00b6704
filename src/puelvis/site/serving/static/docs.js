// The API's reference. Its examples name a real item, which a server with a token tells only the token's holder.

import { get, token } from "./api.js";

const remember = (authorize) => async (given) => {
  authorize(given);
  if (given.HTTPBearer.value === token.get()) return;
  token.set(given.HTTPBearer.value);
  reference.specActions.updateSpec(JSON.stringify(await get("openapi.json")));
};

const reference = SwaggerUIBundle({
  dom_id: "#reference",
  spec: await get("openapi.json"),
  validatorUrl: null,
  plugins: [() => ({ statePlugins: { auth: { wrapActions: { authorize: remember } } } })],
  onComplete: () => token.get() && reference.preauthorizeApiKey("HTTPBearer", token.get()),
});
