package dvspark;

/** Takes the place of Delta's catalog. Its name tells which class to put back later. */
public final class DeltaCatalogStandIn extends SessionStandIn {}
