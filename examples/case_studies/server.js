// Each request touches what a small web application would: URLs, JSON, dates, hashes and text.
const crypto = require('crypto');
const http = require('http');

const stored = JSON.stringify(
  Array.from({length: 20}, (_, id) => ({id, item: `<part ${id}>`, cents: 137 * id, at: 864e5 * id})),
);
const escaped = (text) => text.replace(/[<>&]/g, (letter) => `&#${letter.charCodeAt(0)};`);

http
  .createServer((request, response) => {
    const page = Number(new URL(request.url, 'http://localhost').searchParams.get('page'));
    const rows = JSON.parse(stored)
      .sort((a, b) => a.item.localeCompare(b.item))
      .map((order) => [escaped(order.item), (order.cents / 100).toFixed(2), new Date(order.at).toISOString()])
      .map((cells) => `<tr><td>${cells.join('<td>')}`);
    const body = `<h1>Page ${page}</h1><table>${rows.join('')}</table>`;
    response.setHeader('ETag', crypto.createHash('sha1').update(body).digest('base64'));
    response.end(body);
  })
  .listen(Number(process.argv[2]), '127.0.0.1');
