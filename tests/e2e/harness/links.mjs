// The links of Markdown pages, in the source tree or as installed.
import { existsSync, readFileSync } from 'node:fs';
import { dirname, resolve } from 'node:path';

function anchors(page) {
  const headings = [...readFileSync(page, 'utf8').matchAll(/^#+ (.+)$/gm)];
  return headings.map(([, title]) => title.toLowerCase().replace(/[^\w -]/g, '').replaceAll(' ', '-'));
}

/** Each link of these files to a file or a heading that is not there, as "PAGE: LINK". */
export function brokenLinks(pages) {
  return pages.flatMap((page) =>
    [...readFileSync(page, 'utf8').matchAll(/(?<=\]\()(?!https?:)([^)#]*)(?:#([^)]+))?(?=\))/g)]
      .filter(([, path, anchor]) => {
        const target = path ? resolve(dirname(page), path) : page;
        return !existsSync(target) || (anchor && !anchors(target).includes(anchor));
      })
      .map(([link]) => `${page}: ${link}`),
  );
}
