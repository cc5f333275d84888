// The visible texts whose contrast with what lies behind them is under WCAG's 4.5 to 1.
() => {
  const parse = (colour) => [...colour.match(/[\d.]+/g).map(Number), 1].slice(0, 4);
  const behind = (element) => {
    const [r, g, b, alpha] = parse(getComputedStyle(element).backgroundColor);
    return alpha === 1 ? [r, g, b] : behind(element.parentElement).map((under, n) => [r, g, b][n] * alpha + under * (1 - alpha));
  };
  const luminance = (colour) => {
    const [r, g, b] = colour.map((value) => value / 255).map((v) => (v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b;
  };
  const hasText = (element) => [...element.childNodes].some((node) => node.data?.trim());
  return [...document.querySelectorAll("body *")].filter((each) => hasText(each) && each.checkVisibility()).flatMap((each) => {
    const both = [luminance(parse(getComputedStyle(each).color)), luminance(behind(each))];
    const ratio = (Math.max(...both) + 0.05) / (Math.min(...both) + 0.05);
    return ratio < 4.5 ? [`${each.className} ${each.textContent.slice(0, 30)}: ${ratio.toFixed(2)}`] : [];
  });
}
