// Reports which ranked items scrolled into view, and which were clicked.
// <ul data-clickrank-search="SEARCH_ID"> <li data-clickrank-item="ITEM_ID"> … </li> </ul>
(() => {
  const route = new URL("beacon", document.currentScript.src).href;
  const waiting = new Map(); // from a search's id to its events
  const reported = new WeakMap(); // from a card to the impression that was sent for it
  const cards = new Map(); // from each watched box to its card
  const inView = new Set(); // of those boxes
  let timer = null;

  function send() {
    clearTimeout(timer);
    timer = null;
    for (const [search_id, events] of waiting) {
      while (events.length) {
        const body = JSON.stringify({ search_id, events: events.splice(0, 200) });
        // With sendBeacon, a page's own Referrer-Policy may hide the origin that is checked.
        const options = { keepalive: true, credentials: "omit", referrerPolicy: "origin" };
        fetch(route, { method: "POST", body, ...options }).catch(() => {});
      }
    }
    waiting.clear();
  }

  // Unlike closest(), this goes on beyond a shadow root.
  function searchOf(node) {
    return node ? (node.dataset?.clickrankSearch ?? searchOf(node.parentNode ?? node.host)) : null;
  }

  function report(card, event) {
    const search = searchOf(card);
    const item_id = card.dataset.clickrankItem;
    if (!search || !item_id) return;
    if (event === "impression") {
      // A framework may use the same element for another search's item.
      if (reported.get(card) === `${search} ${item_id}`) return;
      reported.set(card, `${search} ${item_id}`);
    }
    const position = Number(card.dataset.clickrankPosition) || undefined;
    waiting.set(search, [...(waiting.get(search) ?? []), { event, item_id, position }]);
    timer ??= setTimeout(send, 1000);
  }

  const area = ({ width, height }) => width * height;

  // Half of a card, or of as much of it as the window can hold.
  function isHalfInView({ boundingClientRect: whole, intersectionRect: seen }) {
    const most = Math.min(whole.width, innerWidth) * Math.min(whole.height, innerHeight);
    return most > 0 && area(seen) >= most / 2;
  }

  function reportShown() {
    if (document.hidden) return;
    for (const box of inView) {
      const isShown = box.checkVisibility?.({ checkOpacity: true, checkVisibilityCSS: true });
      if (isShown ?? getComputedStyle(box).visibility === "visible") {
        report(cards.get(box), "impression");
      }
    }
  }

  const observer = new IntersectionObserver(
    (entries) => {
      for (const entry of entries.filter(({ target }) => cards.has(target))) {
        if (isHalfInView(entry)) inView.add(entry.target);
        else inView.delete(entry.target);
      }
      reportShown();
    },
    { threshold: Array.from({ length: 11 }, (_, step) => step / 20) },
  );

  // A card with `display: contents` has no box, so its largest part stands for it.
  function boxOf(card) {
    if (getComputedStyle(card).display !== "contents") return card;
    const size = (box) => area(box.getBoundingClientRect());
    const parts = [...(card.shadowRoot ?? card).children].map(boxOf);
    return parts.sort((a, b) => size(b) - size(a))[0] ?? card;
  }

  function* cardsIn(root) {
    for (const element of root.querySelectorAll("*")) {
      if (element.hasAttribute("data-clickrank-item")) yield element;
      if (element.shadowRoot) yield* cardsIn(element.shadowRoot);
    }
  }

  // No observer tells of a new shadow root, or of a card that a style has just revealed.
  function look() {
    if (document.hidden) return;
    const found = new Map([...cardsIn(document)].map((card) => [boxOf(card), card]));
    for (const box of [...cards.keys()].filter((box) => !found.has(box))) {
      observer.unobserve(box);
      inView.delete(box);
      cards.delete(box);
    }
    for (const [box, card] of found) {
      observer.observe(box);
      cards.set(box, card);
    }
    reportShown();
  }
  look();
  setInterval(look, 400);

  function clicked(event) {
    const card = event.composedPath().find((node) => node.dataset?.clickrankItem);
    if (!card || event.button > 1) return;
    report(card, "impression");
    report(card, "click");
    send(); // the page may be about to go
  }
  addEventListener("click", clicked, true);
  addEventListener("auxclick", clicked, true);
  addEventListener("pagehide", send);
  document.addEventListener("visibilitychange", send);
})();
