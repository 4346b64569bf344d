// Lets tsc check examples/bots without the package installed.
declare module "isbot" {
  export function isbot(userAgent: string): boolean;
}
