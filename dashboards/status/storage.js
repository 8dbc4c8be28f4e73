// Values that outlast a reload, until the tab closes. Where storage is forbidden or full, they last until the reload.

const values = new Map();

function inStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

export const recall = (name) => values.get(name) ?? inStorage((storage) => JSON.parse(storage.getItem(name)));

export function keep(name, value) {
  values.set(name, value);
  inStorage((storage) => {
    storage.removeItem(name); // if the new value does not fit, the old one must not come back
    storage.setItem(name, JSON.stringify(value));
  });
}

export const forgetAll = () => inStorage((storage) => storage.clear());
