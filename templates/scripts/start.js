document.documentElement.classList.add("js");
document.querySelectorAll(".table").forEach(setUpTable);
document.querySelectorAll(".verbatim").forEach(setUpCopy);
setUpTheme(document.getElementById("theme"));
setUpContents(document.querySelector("nav"));
document.documentElement.dataset.ready = "true";
