// Adds the user id typed in the export menu to each of its links.

document.querySelector("#export input")?.addEventListener("input", (event) => {
  for (const link of document.querySelectorAll("#export a")) {
    const address = new URL(link.href);
    address.searchParams.set("user_id", event.target.value);
    link.href = address;
  }
});
