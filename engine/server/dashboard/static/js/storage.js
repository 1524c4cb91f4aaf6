// Browser storage: `tab` wraps sessionStorage, and `device` wraps localStorage.

// Prefix the keys, since another program may have used this origin before.
const prefixKey = (key) => `missiond:${key}`;

function wrapStorage(storage) {
  return {
    get: (key) => JSON.parse(storage.getItem(prefixKey(key))),
    set: (key, value) => storage.setItem(prefixKey(key), JSON.stringify(value)),
    remove: (key) => storage.removeItem(prefixKey(key)),
  };
}

export const tab = wrapStorage(sessionStorage);
export const device = wrapStorage(localStorage);
