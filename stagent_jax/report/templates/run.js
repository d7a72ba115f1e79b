// Starts the episode browsers, and lets a cascade's tabs choose among its training stages.

whenShown(".browser", startBrowser);

for (const tabs of document.querySelectorAll(".tabs")) {
  chooseOne(tabs, (name) => {
    for (const run of document.querySelectorAll(".run")) run.hidden = run.dataset.name !== name;
  });
}
